"""What only gRPC has: tenants, bytes on the wire, and a port of its own."""

import json
import random
import socket
import sys

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.server import listeners
from tests.support.bindings import SERVICE, connect, refused
from tests.support.puppet import steps
from tests.support.server import Refused, Server, answer, message


async def test_the_tenant_chooses_the_agent_and_none_means_the_default(server):
    for tenant, agent in ("quiet", "quiet"), ("", "default"):
        assert answer(await connect(server, "grpc", agent=tenant).send(steps(["tell", "agent"]))) == json.dumps(agent)


async def test_a_client_with_the_default_limit_reads_a_task_with_several_large_files(server, tmp_path):
    (path := tmp_path / "file").write_bytes(bytes(1_450_000))
    alice = connect(server, "grpc")
    async with grpc.aio.insecure_channel(server.addresses["grpc"], [("grpc.enable_http_proxy", 0)]) as alice.channel:
        script = steps(*[["file", "a", path]] * 3)
        streamed = [frame["artifactUpdate"]["artifact"] for frame in (await (await alice.stream(script)).rest())[1:-1]]
        for artifacts in streamed, (await alice.send(script))["artifacts"]:
            assert ["raw" in artifact["parts"][0] for artifact in artifacts] == [True, True, False]


async def test_what_json_cannot_hold_is_refused(server):
    idle = connect(server, "grpc", "idle")
    request = json_format.ParseDict({"message": message("x")}, a2a_pb2.SendMessageRequest())
    request.metadata.fields["n"].number_value = float("nan")
    with refused("INVALID_PARAMS", "NaN"):
        await idle.invoke("SendMessage", request)
    with refused("INVALID_PARAMS", "timestamp"):
        await idle.invoke("ListTasks", a2a_pb2.ListTasksRequest(status_timestamp_after={"seconds": 2**62}))
    with refused("INVALID_REQUEST", "SendMessageRequest"):
        await idle.invoke("SendMessage", b'{"message": {}}')
    with refused("INVALID_REQUEST"):
        await idle.invoke("GetTask", b"\x12\x01\xff")  # an id that is not UTF-8
    assert not (await idle.list()).get("tasks")


async def test_an_integer_too_large_for_a_double_does_not_hide_its_task(server):
    task = await server.peer().send(steps(), metadata={"n": 10**400})
    assert (await connect(server, "grpc").get(task))["history"][0]["metadata"] == {"n": str(10**400)}


async def test_damaged_requests_are_no_internal_error(server):
    bob, dice = connect(server, "grpc", "bob"), random.Random(7)
    task = await connect(server, "grpc", "bob", "echo").send("x")
    fields = {"tenant": "echo", "id": task["id"], "taskId": task["id"], "pageSize": 3, "historyLength": 1}
    fields |= {"message": message([{"text": "a"}, {"data": {"k": [1.5]}}]), "metadata": {"dsh": {"hops": 1}}}
    reasons = set()
    for method in list(SERVICE.methods) * 20:
        kind = message_factory.GetMessageClass(method.input_type)
        body = bytearray(json_format.ParseDict(fields, kind(), ignore_unknown_fields=True).SerializeToString())
        body[dice.randrange(len(body))] = dice.randrange(256)
        try:
            await bob.invoke(method.name, bytes(body))
        except Refused as refusal:
            reasons.add(refusal.reason)
    assert {"INVALID_REQUEST", "INVALID_PARAMS", "TASK_NOT_FOUND"} <= reasons
    assert "INTERNAL_ERROR" not in reasons


async def test_a_port_that_is_taken_stops_the_start(tmp_path):
    # gRPC would share such a port, unless told not to.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        server = Server(tmp_path, {"grpcListen": f"127.0.0.1:{taken.getsockname()[1]}", "agents": {}})
        with pytest.raises(RuntimeError, match="grpcListen: Cannot listen on"):
            await server.start()
    assert "Traceback" not in server.log


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setitem(sys.modules, "grpc", None)
    with pytest.raises(ConfigError, match=r"grpcListen: .* extra `grpc`"):
        listeners._check_grpc_is_installed()
