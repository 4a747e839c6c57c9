"""`Peer`, over each of the three bindings. All take and give ProtoJSON, so that one test serves for all.

alice = connect(server, "grpc", "alice", "default")
with refused("TASK_NOT_FOUND") as caught:
    await alice.get({"id": "unknown"})
"""

import json
import re
from contextlib import contextmanager
from urllib.parse import quote

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2, status_pb2  # noqa: F401

from dsh_a2a.protocol.operations import OPERATIONS
from tests.support.server import Frames, Peer, Refused, token_of

BINDINGS = ("jsonrpc", "rest", "grpc")
SERVICE = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"]
CHANNEL_OPTIONS = (("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0))


def connect(server, binding, name="alice", agent="default", *, token=None, headers=None):
    """A name of None sends no credential."""
    kind = {"jsonrpc": Peer, "rest": RestPeer, "grpc": GrpcPeer}[binding]
    peer = kind(server, agent, token or (name and token_of(name)))
    peer.headers |= headers or {}
    return peer


@contextmanager
def refused(reason, words=""):
    with pytest.raises(Refused) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value.message
    assert words in caught.value.message


class RestRefused(Refused):
    def __init__(self, error, response):
        super().__init__(error | {"data": error["details"]}, response)


class RestFrames(Frames):
    async def __anext__(self):
        while line := await self.response.content.readline(max_line_length=1 << 26):
            self.lines.append(line)
            if line.startswith(b"data:"):
                frame = json.loads(line[5:].decode())
                if "error" in frame:
                    raise RestRefused(frame["error"], self.response)
                self.seen.append(frame)
                return frame
        raise StopAsyncIteration


class RestPeer(Peer):
    async def call(self, method, **params):
        operation = OPERATIONS[method]
        params = {name: value for name, value in params.items() if value is not None}
        path = re.sub(r"\{(\w+)}", lambda match: quote(params.pop(match[1]), safe=""), operation.path)
        if operation.verbs[0] == "POST":
            content = {"json": params} if params else {}
        else:
            content = {"params": {name: v if isinstance(v, str) else json.dumps(v) for name, v in params.items()}}
        response = await self.server.http.request(operation.verbs[0], self.url + path, headers=self.headers, **content)
        if response.content_type == "text/event-stream":
            frames = RestFrames(response)
            await anext(frames)
            return frames
        body = json.loads((await response.read()).decode())
        if response.status != 200:
            raise RestRefused(body["error"], response)
        return body


class GrpcRefused(Refused):
    """`status` is the name of gRPC's."""

    def __init__(self, error):
        Exception.__init__(self, error.details())
        status = status_pb2.Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
        assert (status.code, status.message) == (error.code().value[0], error.details())
        self.error = {"data": json_format.MessageToDict(status)["details"]}
        self.status, self.message, self.reason = error.code().name, status.message, self.error["data"][0]["reason"]
        self.code = None


class GrpcFrames(Frames):
    async def __anext__(self):
        try:
            frame = await self.response.read()
        except grpc.aio.AioRpcError as error:
            raise GrpcRefused(error) from None
        if frame is grpc.aio.EOF:
            raise StopAsyncIteration
        self.seen.append(json_format.MessageToDict(frame))
        return self.seen[-1]

    def close(self):
        self.response.cancel()


class GrpcPeer(Peer):
    channel = None

    def open(self, method, request):
        """The call, for a request that is a message or its bytes."""
        self.channel = self.channel or grpc.aio.insecure_channel(self.server.addresses["grpc"], CHANNEL_OPTIONS)
        gives = message_factory.GetMessageClass(SERVICE.methods_by_name[method].output_type)
        kind = self.channel.unary_stream if OPERATIONS[method].streams else self.channel.unary_unary
        body = request if isinstance(request, bytes) else request.SerializeToString()
        return kind(f"/{SERVICE.full_name}/{method}", response_deserializer=gives.FromString)(
            body, metadata=self.metadata
        )

    @property
    def metadata(self):
        return [(name.lower(), value) for name, value in self.headers.items()]

    async def call(self, method, **params):
        takes = message_factory.GetMessageClass(SERVICE.methods_by_name[method].input_type)
        request = json_format.ParseDict({"tenant": self.agent} | params, takes(), max_recursion_depth=1000)
        return await self.invoke(method, request)

    async def invoke(self, method, request):
        call = self.open(method, request)
        if OPERATIONS[method].streams:
            frames = GrpcFrames(call)
            frames.channel = self.channel
            await anext(frames)
            return frames
        try:
            return json_format.MessageToDict(await call)
        except grpc.aio.AioRpcError as error:
            raise GrpcRefused(error) from None
