"""A caller that stops sending or reading is dropped, and a revoked one is cut off, over every binding."""

import asyncio
import json

import grpc
import pytest
from a2a.types import a2a_pb2

from tests.support.bindings import CHANNEL_OPTIONS, SERVICE, GrpcRefused, connect, refused
from tests.support.puppet import PUPPET, steps
from tests.support.server import Refused, Server, eventually, folded, last_state, peers, state, token_of

SMALL_WINDOW = (*CHANNEL_OPTIONS, ("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1))


@pytest.fixture(scope="module")
async def server(tmp_path_factory):
    config = {
        "grpcListen": "127.0.0.1:0",
        "stallTimeoutMs": 700,
        "peers": peers("alice", "idle", "jsonrpc", "rest", "grpc"),
        "agents": {"default": {"executor": PUPPET}, "narrow": {"executor": PUPPET, "maxOpenRequests": 1}},
    }
    async with Server(tmp_path_factory.mktemp("stalls"), config) as server:
        yield server
        assert "Traceback" not in server.log


async def connection(server, path, length, peer):
    reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
    headers = f"Host: x\r\nAuthorization: Bearer {token_of(peer)}\r\nContent-Length: {length}"
    writer.write(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return reader, writer


@pytest.mark.parametrize("path", ["/a2a/default", "/a2a/default/message:send"])
async def test_a_stalled_upload_gets_an_error(server, path):
    reader, writer = await connection(server, path, 100, "idle")
    writer.write(b'{"message":')
    assert (await reader.readline()).split()[1] == b"408"
    await reader.readuntil(b"REQUEST_TIMEOUT")
    writer.close()
    assert not (await server.peer("idle").list())["tasks"]


@pytest.mark.parametrize(("name", "reason"), [("idle", "REQUEST_TIMEOUT"), (None, "UNAUTHENTICATED")])
async def test_a_grpc_call_whose_request_never_comes_gets_an_error(server, name, reason):
    async with grpc.aio.insecure_channel(server.addresses["grpc"], CHANNEL_OPTIONS) as channel:
        method = channel.stream_unary(f"/{SERVICE.full_name}/SendMessage")
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await method(metadata=connect(server, "grpc", name).metadata)
    assert GrpcRefused(caught.value).reason == reason


async def test_an_http_reader_that_stalls_is_dropped_and_its_task_goes_on(server, gate):
    alice = server.peer("alice", "narrow")
    task = await alice.start(steps(["flood", 1 << 20, 24], ["hold", gate]))
    reader, writer = await connection(server, f"/a2a/narrow/tasks/{task['id']}:subscribe", 0, "alice")
    assert (await reader.readline()).split()[1] == b"200"

    async def has_a_place():
        try:
            return await alice.list(pageSize=1)
        except Refused as refusal:
            assert refusal.reason == "TOO_MANY_REQUESTS"

    assert state((await eventually(has_a_place))["tasks"][0]) == "WORKING"
    writer.close()


async def test_a_grpc_reader_that_stalls_is_dropped_and_its_task_goes_on(server, gate, admin):
    alice = connect(server, "grpc", "grpc")
    alice.channel = grpc.aio.insecure_channel(server.addresses["grpc"], SMALL_WINDOW)
    frames = await alice.stream(steps(["flood", 1 << 20, 8], ["hold", gate]))

    async def is_dropped():
        return "REQUEST_TIMEOUT" in json.dumps(await admin(server, "/api/audit?actor=grpc"))

    await eventually(is_dropped)
    assert state((await alice.list())["tasks"][0]) == "WORKING"
    with refused("REQUEST_TIMEOUT", "stopped reading"):
        await frames.rest()
    assert len(folded(frames.seen)) < 8 << 20


async def test_a_grpc_reply_that_is_not_taken_keeps_its_place_until_the_caller_goes(server):
    alice = connect(server, "grpc", "idle", "narrow")
    task = await alice.send(steps(["flood", 1 << 20, 2]))
    request = a2a_pb2.GetTaskRequest(id=task["id"], tenant="narrow").SerializeToString()

    async def is_refused():
        try:
            await alice.get(task)
        except Refused as refusal:
            return refusal.reason == "TOO_MANY_REQUESTS"

    async def is_served():
        return not await is_refused()

    await eventually(is_served)
    async with grpc.aio.insecure_channel(server.addresses["grpc"], SMALL_WINDOW) as channel:
        unread = channel.unary_stream(f"/{SERVICE.full_name}/GetTask")(request, metadata=alice.metadata)
        await unread.initial_metadata()
        assert await is_refused()
    await eventually(is_served)


async def test_a_revoked_peers_stream_ends_with_the_error(server, peer, binding, gate):
    frames = await peer(binding).stream(steps(["hold", gate]))
    server.credentials[f"A2A_PEER_{binding.upper()}"] = token_of(f"new-{binding}")
    server.configure()
    with refused("UNAUTHENTICATED", "revoked"):
        await frames.rest()
    with refused("UNAUTHENTICATED"):
        await peer(binding).list()
    followed = await peer(f"new-{binding}").subscribe(frames.task)
    gate.touch()
    assert last_state(await followed.rest()) == "COMPLETED"
