import pytest

from dsh_a2a.probe import shapes
from dsh_a2a.probe.checks import Mismatch
from dsh_a2a.protocol.types import StreamResponse

STATUS = {"state": "TASK_STATE_WORKING"}
MESSAGE = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": ""}]}


def task(**fields):
    return {"task": {"id": "t", "status": STATUS} | fields}


@pytest.mark.parametrize(
    ("frame", "problem"),
    [
        ({}, "needs one of"),
        (task() | {"message": MESSAGE}, "needs one of"),
        (task(id=""), "task.id is missing or empty"),
        (task(context_id="c"), "must be spelled contextId"),
        (task(status={"state": 2}), "not a name such as"),
        (task(status={"state": "TASK_STATE_UNSPECIFIED"}), "not a name such as"),
        (task(status=STATUS | {"timestamp": "2030-01-01T00:00:00+08:00"}), "ends in Z"),
        (task(status=STATUS | {"timestamp": "2030-13-01T00:00:00Z"}), "ends in Z"),
        (task(history={}), "history"),
        (task(artifacts=[{"artifactId": "a", "parts": []}]), r"artifacts\[0\].parts is missing or empty"),
        ({"message": MESSAGE | {"parts": [{"text": "a", "url": "b"}]}}, "exactly one of"),
        ({"message": MESSAGE | {"parts": [{"raw": "!!!"}]}}, "raw"),
        ({"statusUpdate": {"taskId": "t", "status": STATUS}}, "contextId is missing"),
    ],
)
def test_what_a_tolerant_client_would_hide_is_a_mismatch(frame, problem):
    with pytest.raises(Mismatch, match=problem):
        shapes.read(frame, StreamResponse, set())


def test_what_protojson_allows_is_read_and_unknown_fields_are_noted():
    parts = [{"data": None}, {"raw": "-_8", "metadata": {"snake_case": 1}}]
    status = STATUS | {"timestamp": "2030-01-01T00:00:00.123456789Z"}
    strays = set()

    frame = task(kind="task", contextId=None, status=status, history=[MESSAGE | {"parts": parts}])
    first, second = shapes.read(frame, StreamResponse, strays).task.history[0].parts

    assert (first.data, second.raw, second.metadata) == (None, b"\xfb\xff", {"snake_case": 1})
    assert strays == {"Task.kind"}
