"""0.3's spellings: what is written reads back the same, and the official SDK's own models accept it."""

import base64
import random

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as proto
from a2a.compat.v0_3 import types as official
from google.protobuf.json_format import ParseDict
from msgspec.structs import replace

from dsh_a2a.protocol import codec, types, v0_3
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.types import Artifact, Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus

DIALECTS = ["JSON_RPC", "HTTP_JSON", "PYTHON_HTTP_JSON", "FASTA2A"]
# Keys and values that the translation acts on elsewhere.
LOOKALIKES = [{"kind": "text"}, {"parts": [{"file": {"uri": "x"}}]}, {"state": "working"}, {"data": {"data": 1}}]
WEBHOOK = types.TaskPushNotificationConfig(
    "https://example.com/hook", "t", "w", "secret", types.AuthenticationInfo("Bearer", "key")
)


def any_part(rng):
    metadata = rng.choice([None, *LOOKALIKES])
    file = {"filename": rng.choice(["", "报告.txt"]), "media_type": rng.choice(["", "image/png"])}
    return rng.choice(
        [
            Part(text=rng.choice(["", " ", "谢谢\n"]), metadata=metadata),
            Part(data=rng.choice([None, 0, "x", [1], {}, {"value": 1}, *LOOKALIKES]), metadata=metadata),
            Part(raw=rng.choice([b"", b"abcd", rng.randbytes(rng.randrange(40))]), metadata=metadata, **file),
            Part(url="https://example.com/a", metadata=metadata, **file),
        ]
    )


def any_parts(rng):
    return [any_part(rng) for _ in range(rng.randint(1, 4))]


def any_message(rng):
    role = rng.choice([Role.USER, Role.AGENT])
    return Message("m", role, any_parts(rng), "c", rng.choice(["", "t"]), rng.choice([None, *LOOKALIKES]))


def any_frame(rng):
    status = TaskStatus(rng.choice(list(TaskState)), rng.choice([None, any_message(rng)]), "2027-01-01T00:00:00.000Z")
    artifact = Artifact("a", any_parts(rng), "result", metadata=rng.choice([None, *LOOKALIKES]))
    flags = rng.random() < 0.5, rng.random() < 0.5
    return rng.choice(
        [
            StreamResponse(task=Task("t", status, "c", [artifact], [any_message(rng)], rng.choice(LOOKALIKES))),
            StreamResponse(message=any_message(rng)),
            StreamResponse(status_update=types.TaskStatusUpdateEvent("t", status, "c")),
            StreamResponse(artifact_update=types.TaskArtifactUpdateEvent("t", artifact, "c", *flags)),
        ]
    )


def plain(value):
    return codec.parse(codec.encode(value))


@pytest.mark.parametrize("name", DIALECTS)
def test_any_frame_reads_back_the_same(name):
    dialect, rng = getattr(v0_3, name), random.Random(3)
    for _ in range(300):
        frame = any_frame(rng)
        written = plain(dialect.write_frame(plain(frame)))
        if name == "JSON_RPC":
            official.SendStreamingMessageSuccessResponse.model_validate({"id": 1, "result": written})
        elif name != "FASTA2A":
            ParseDict(written, proto.StreamResponse())
        assert codec.convert(dialect.read_result("SendStreamingMessage", written), StreamResponse) == frame


@pytest.mark.parametrize("name", DIALECTS[:3])
def test_any_send_reads_back_the_same(name):
    dialect, rng = getattr(v0_3, name), random.Random(4)
    for _ in range(200):
        webhook = rng.choice([None, replace(WEBHOOK, task_id="")])
        configuration = types.SendMessageConfiguration(["a/b"], webhook, rng.choice([None, 2]), rng.random() < 0.5)
        message = replace(any_message(rng), role=Role.USER)
        request = types.SendMessageRequest(message, configuration, rng.choice([None, *LOOKALIKES]))
        written = plain(dialect.write_request("SendMessage", request))
        if name == "JSON_RPC":
            official.MessageSendParams.model_validate(written)
        else:
            ParseDict(written, proto.SendMessageRequest())
        assert codec.convert(dialect.read_request("SendMessage", written), types.SendMessageRequest) == request


@pytest.mark.parametrize("dialect", [v0_3.JSON_RPC, v0_3.HTTP_JSON])
def test_a_webhook_reads_back_the_same(dialect):
    name, shape = "CreateTaskPushNotificationConfig", types.TaskPushNotificationConfig
    assert codec.convert(dialect.read_request(name, dialect.write_request(name, WEBHOOK)), shape) == WEBHOOK
    assert codec.convert(dialect.read_result(name, dialect.write_result(name, plain(WEBHOOK))), shape) == WEBHOOK
    name, page = "ListTaskPushNotificationConfigs", types.ListPushConfigsResponse([WEBHOOK])
    assert codec.convert(dialect.read_result(name, dialect.write_result(name, plain(page))), type(page)) == page


def test_text_with_a_filename_is_written_as_a_file():
    written = v0_3.JSON_RPC.write_frame(plain(StreamResponse(message=Message("m", parts=[Part("é", filename="a")]))))
    assert written["parts"] == [{"kind": "file", "file": {"bytes": "w6k=", "name": "a", "mimeType": "text/plain"}}]


def test_the_python_sdks_spelling_also_reads_a_file_that_is_in_base64_once():
    frame = {"message": {"content": [{"file": {"fileWithBytes": base64.b64encode(b"one line\n").decode()}}]}}
    read = codec.convert(v0_3.PYTHON_HTTP_JSON.read_result("SendMessage", frame), StreamResponse)
    assert read.message.parts == [Part(raw=b"one line\n")]


def mutated(rng, value):
    if rng.random() < 0.08:
        return rng.choice([None, 7, True, "é", "", [], [None], {}, {"file": {"bytes": 1}}, {"schemes": [[]]}])
    if isinstance(value, dict):
        return {name: mutated(rng, item) for name, item in value.items() if rng.random() < 0.95}
    return [mutated(rng, item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", DIALECTS)
def test_a_malformed_request_or_frame_is_read_or_refused_and_never_crashes(name):
    dialect, rng, refusals = getattr(v0_3, name), random.Random(5), 0
    for _ in range(300):
        send = types.SendMessageRequest(any_message(rng), types.SendMessageConfiguration([], WEBHOOK))
        named = types.PushConfigRequest("t", "w")
        frame = mutated(rng, dialect.write_frame(plain(any_frame(rng))))
        values = [(dialect.read_result("SendMessage", frame), StreamResponse)]
        for operation, request in (
            ("SendMessage", send),
            ("CreateTaskPushNotificationConfig", WEBHOOK),
            ("GetTaskPushNotificationConfig", named),
        ):
            params = mutated(rng, dialect.write_request(operation, request))
            values.append((dialect.read_request(operation, params), type(request)))
        for value, shape in values:
            try:
                codec.convert(value, shape)
            except A2AError as error:
                assert error.fault is Fault.INVALID_PARAMS
                refusals += 1
    assert refusals > 100
