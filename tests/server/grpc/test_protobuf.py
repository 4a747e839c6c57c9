"""Our conversion is checked against protobuf's own `json_format`."""

import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.time_and_ids import timestamp
from dsh_a2a.server.grpc import protobuf

texts = st.text(max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.floats(-1e300, 1e300) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
metadata = st.none() | st.dictionaries(texts, values, max_size=2)
parts = st.lists(
    st.builds(types.Part, text=texts, metadata=metadata)
    | st.builds(types.Part, raw=st.binary(max_size=5), filename=texts)
    | st.builds(types.Part, url=texts, media_type=texts)
    | st.builds(types.Part, data=values),
    max_size=3,
)
messages = st.builds(types.Message, texts, st.sampled_from(types.Role), parts, extensions=st.lists(texts, max_size=2))
statuses = st.builds(
    types.TaskStatus, st.sampled_from(types.TaskState), st.none() | messages, st.integers(0, 2**42).map(timestamp)
)
tasks = st.builds(types.Task, texts, statuses, artifacts=st.lists(st.builds(types.Artifact, texts, parts), max_size=2))
configurations = st.builds(
    types.SendMessageConfiguration, history_length=st.none() | st.integers(0, 9), return_immediately=st.booleans()
)


@settings(max_examples=60)
@given(tasks)
def test_a_result_is_written_as_json_format_would(task):
    json = codec.encode(task)
    assert a2a_pb2.Task.FromString(protobuf.encode(json, a2a_pb2.Task)) == json_format.Parse(json, a2a_pb2.Task())


@settings(max_examples=60)
@given(st.builds(types.SendMessageRequest, messages, st.none() | configurations, metadata))
def test_a_request_is_read_as_its_json_would_be(request):
    body = json_format.Parse(codec.encode(request), a2a_pb2.SendMessageRequest()).SerializeToString()
    assert codec.convert(protobuf.decode(body, a2a_pb2.SendMessageRequest), types.SendMessageRequest) == request


def test_the_limit_on_values_is_that_of_json():
    def request(count):
        message = a2a_pb2.CancelTaskRequest(id="x" * 600_000)
        message.metadata.update({"deep": {"list": [True] * count}, "others": [1.5, None, "é"]})
        return message.SerializeToString()

    metadata = protobuf.decode(request(3), a2a_pb2.CancelTaskRequest)["metadata"]
    assert metadata == {"deep": {"list": [True] * 3}, "others": [1.5, None, "é"]}
    with pytest.raises(A2AError, match="more than 250,000 values"):
        protobuf.decode(request(250_001), a2a_pb2.CancelTaskRequest)


def test_too_many_values_are_refused_before_protobuf_builds_them(monkeypatch):
    class Unbuilt:
        DESCRIPTOR = a2a_pb2.Message.DESCRIPTOR

    monkeypatch.setattr(protobuf, "MAX_VALUES", 1000)
    empty_part, unknown_field = b"\x2a\x00", b"\x78\x00"
    for field in empty_part, unknown_field:
        with pytest.raises(A2AError, match="more than 1,000 values"):
            protobuf.decode(field * 5000, Unbuilt)


@pytest.mark.parametrize("tail", [b"\x1a", b"\x1a\xff\x7f", b"\x78" + b"\xff" * 11, b"\x7b", b"\x79\x00"])
def test_a_large_request_that_is_damaged_is_invalid(tail):
    body = a2a_pb2.CancelTaskRequest(id="x" * 600_000).SerializeToString()
    with pytest.raises(A2AError, match="not a valid CancelTaskRequest"):
        protobuf.decode(body + tail, a2a_pb2.CancelTaskRequest)
