"""Reading and cancelling one task."""

from dsh_a2a.probe.checks import Group, Skip, expect, expect_equal, need
from dsh_a2a.probe.interface import JSONRPC, TOO_QUICK, Interface, expect_invalid
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import CANCELED, TERMINAL
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import GetTaskRequest, Task, text_of

READING = Group[Interface]("reading")
CANCEL = Group[Interface]("cancel")


def texts_of(task: Task) -> dict[str, str]:
    """By artifact. A server may join or split the parts."""
    return {artifact.artifact_id: text_of(artifact.parts) for artifact in task.artifacts}


@READING.check("3.1.3", "GetTask gives the task after it has ended")
async def _(interface: Interface) -> None:
    sent = await interface.ended_task()
    read = await interface.get(sent.id)
    expect_equal("The task and context", [read.id, read.context_id], [sent.id, sent.context_id])
    expect_equal("The state", read.status.state, sent.status.state)


@READING.check("3.1.3", "It has the artifacts that the send gave")
async def _(interface: Interface) -> None:
    sent = await interface.ended_task()
    need(sent.artifacts, "The task has no artifact.")
    expect_equal("Their text", texts_of(await interface.get(sent.id)), texts_of(sent))


@READING.check("3.3.1", "Reading it again changes nothing")
async def _(interface: Interface) -> None:
    task = await interface.ended_task()
    first, second = await interface.get(task.id), await interface.get(task.id)
    for field in ("status", "artifacts", "history"):
        expect_equal(f"The second {field}", getattr(second, field), getattr(first, field))


@READING.check("3.2.4", "historyLength 0 leaves the history out")
async def _(interface: Interface) -> None:
    expect(not (await interface.get((await interface.ended_task()).id, 0)).history, "The task came with history.")


@READING.check("3.2.4", "historyLength 1 gives at most the newest message")
async def _(interface: Interface) -> None:
    task = await interface.ended_task()
    whole = (await interface.get(task.id)).history
    need(whole, "The server keeps no history.")
    ids = [message.message_id for message in (await interface.get(task.id, 1)).history]
    expect_equal("The history", ids, [whole[-1].message_id] if ids else [])


@READING.check("3.3.2", "A negative historyLength is invalid", advice=True)
async def _(interface: Interface) -> None:
    expect_invalid(await interface.call("GetTask", GetTaskRequest((await interface.ended_task()).id, -1)))


@READING.check("3.1.3", "An unknown task is not found")
async def _(interface: Interface) -> None:
    (await interface.get_missing()).expect_fault(Fault.TASK_NOT_FOUND)


@READING.check("9.5", "The error has an ErrorInfo with its reason and domain", advice=True, binding=JSONRPC)
async def _(interface: Interface) -> None:
    reply = await interface.get_missing()
    need(reply.is_fault(Fault.TASK_NOT_FOUND), "The error is not the right one.")
    expect(reply.reason == Fault.TASK_NOT_FOUND.name, f"It got {reply}")


@READING.check("9.5", "The error comes with HTTP 200", advice=True, binding=JSONRPC)
async def _(interface: Interface) -> None:
    status = (await interface.get_missing()).status
    expect(status == 200, f"It came with {status}, and the official Python client drops the body of such a reply.")


async def _canceled(interface: Interface) -> Task:
    task = await interface.start_slow()
    reply = await interface.cancel(task.id)
    if reply.is_fault(Fault.TASK_NOT_CANCELABLE):
        has_ended = (await interface.get(task.id)).status.state in TERMINAL
        raise Skip(TOO_QUICK if has_ended else "The agent cannot cancel its work, which the spec allows.")
    answered = reply.result(Task)
    expect_equal("The id", answered.id, task.id)
    # Cancelling may take a while, and may lose a race with the work.
    ended = answered if answered.status.state in TERMINAL else await interface.wait_for_end(task.id)
    need(ended.status.state is CANCELED, f"The task ended in {ended.status.state} before the cancel took effect.")
    return ended


@CANCEL.check("3.1.5", "A running task is canceled")
async def _(interface: Interface) -> None:
    await interface.shared(_canceled)


@CANCEL.check("3.1.5", "It stays canceled")
async def _(interface: Interface) -> None:
    task = await interface.shared(_canceled)
    expect_equal("The state", (await interface.get(task.id)).status.state, CANCELED)


@CANCEL.check("3.3.1", "Cancelling it again has no other effect")
async def _(interface: Interface) -> None:
    reply = await interface.cancel((await interface.shared(_canceled)).id)
    if reply.is_refusal:
        reply.expect_fault(Fault.TASK_NOT_CANCELABLE, Fault.TASK_NOT_FOUND)
    else:
        expect_equal("The state", reply.result(Task).status.state, CANCELED)


@CANCEL.check("3.1.5", "A finished task is not cancelable, and keeps its state")
async def _(interface: Interface) -> None:
    task = await interface.ended_task()
    need(task.status.state is not CANCELED, "The first task had to be canceled to end it.")
    (await interface.cancel(task.id)).expect_fault(Fault.TASK_NOT_CANCELABLE)
    expect_equal("The state", (await interface.get(task.id)).status.state, task.status.state)


@CANCEL.check("3.1.5", "An unknown task is not found")
async def _(interface: Interface) -> None:
    (await interface.cancel(new_id())).expect_fault(Fault.TASK_NOT_FOUND)
