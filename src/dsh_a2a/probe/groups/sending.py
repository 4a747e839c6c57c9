"""Sending a message, and carrying a conversation on."""

import asyncio

from dsh_a2a.client import user_message
from dsh_a2a.probe.checks import Group, Skip, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import TOO_QUICK, Interface, answer_in, context_of, task_in
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import COMPLETED, INPUT_REQUIRED, INTERRUPTED, TERMINAL
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Role, SendMessageRequest, StreamResponse, Task, text_of

from .tasks import texts_of

SENDING = Group[Interface]("sending")
CONTINUATION = Group[Interface]("continuation")


async def follow_up(interface: Interface) -> StreamResponse:
    """A second message in the first one's context, which asks for no history."""
    context = context_of((await interface.first_reply())[1])
    need(context, "The first answer had no contextId.")
    return answer_in(await interface.send(interface.message(context_id=context), history_length=0))


@SENDING.check("3.1.1", "A message gets a valid task or message")
async def _(interface: Interface) -> None:
    _, answer = await interface.first_reply()
    if answer.message:
        expect_equal("The answer's role", answer.message.role, Role.AGENT)


@SENDING.check("3.2.2", "By default the send waits until the task ends or needs input")
async def _(interface: Interface) -> None:
    state = (await interface.first_task()).status.state
    expect(state in TERMINAL | INTERRUPTED, f"It returned in {state}.")


@SENDING.check("4.1.3", "The agent does the work", advice=True)
async def _(interface: Interface) -> None:
    status = (await interface.first_task()).status
    need(status.state in TERMINAL, "The task has not ended.")
    reason = text_of(status.message.parts) if status.message else ""
    expect(status.state is COMPLETED, f"The task ended in {status.state}: {quote(reason)}")


@SENDING.check("3.7", "A completed task's result is an artifact", advice=True)
async def _(interface: Interface) -> None:
    task = await interface.first_task()
    need(task.status.state is COMPLETED, "The task did not complete.")
    expect(task.artifacts, "The task has no artifact.")


@SENDING.check("4.1.7", "A task's artifacts have distinct ids")
async def _(interface: Interface) -> None:
    ids = [artifact.artifact_id for artifact in (await interface.first_task()).artifacts]
    need(ids, "The task has no artifact.")
    expect(len(set(ids)) == len(ids), f"The ids are {quote(ids)}.")


@SENDING.check("3.4.1", "The answer names its context", advice=True)
async def _(interface: Interface) -> None:
    expect(context_of((await interface.first_reply())[1]), "It has no contextId, so the conversation cannot go on.")


@SENDING.check("3.2.4", "historyLength 0 leaves the history out")
async def _(interface: Interface) -> None:
    expect(not task_in(await interface.shared(follow_up)).history, "The task came with history.")


@SENDING.check("3.2.2", "returnImmediately answers before the work is done")
async def _(interface: Interface) -> None:
    # Only the wait tells a server that ignores the flag from an agent that is very quick.
    loop = asyncio.get_running_loop()
    began = loop.time()
    answer = answer_in(await interface.send(user_message(interface.options.slow_text), return_immediately=True))
    waited, task = loop.time() - began, task_in(answer)
    if task.status.state in TERMINAL:
        expect(waited < interface.options.patience, f"It answered after {waited:.1f} s, when the task had ended.")
        raise Skip(TOO_QUICK)
    await interface.cancel(task.id)


@SENDING.check("3.3.1", "A repeated message leaves the first task as it was")
async def _(interface: Interface) -> None:
    message, task = (await interface.first_reply())[0], await interface.ended_task()
    # The server may refuse it, run it again as a new task, or give the same task.
    await interface.send(message)
    after = await interface.get(task.id)
    expect_equal("The state", after.status.state, task.status.state)
    expect_equal("The artifacts' text", texts_of(after), texts_of(task))


@SENDING.check("3.3.4", "A required extension that is not asked for is refused")
async def _(interface: Interface) -> None:
    need(interface.extensions, "The card requires no extension.")
    reply = await interface.call(
        "SendMessage", SendMessageRequest(interface.message()), headers={"A2A-Extensions": None}
    )
    reply.expect_fault(Fault.EXTENSION_SUPPORT_REQUIRED)


@CONTINUATION.check("3.4.3", "A message with a contextId stays in that context")
async def _(interface: Interface) -> None:
    second = await interface.shared(follow_up)
    expect_equal("The contextId", context_of(second), context_of((await interface.first_reply())[1]))


@CONTINUATION.check("3.4.2", "It starts a task with a new id")
async def _(interface: Interface) -> None:
    first = await interface.first_task()
    expect(task_in(await interface.shared(follow_up)).id != first.id, "Both tasks have the same id.")


@CONTINUATION.check("3.4.1", "A caller's own contextId is kept or refused, never swapped")
async def _(interface: Interface) -> None:
    context = new_id()
    reply = await interface.send(interface.message(context_id=context))
    if not reply.is_refusal:
        expect_equal("The contextId", context_of(answer_in(reply)), context)


@CONTINUATION.check("3.4.2", "A message to an unknown task is not found")
async def _(interface: Interface) -> None:
    (await interface.send(interface.message(task_id=new_id()))).expect_fault(Fault.TASK_NOT_FOUND)


@CONTINUATION.check("3.1.1", "A message to an ended task is unsupported")
async def _(interface: Interface) -> None:
    task = await interface.ended_task()
    reply = await interface.send(interface.message(task_id=task.id, context_id=task.context_id))
    reply.expect_fault(Fault.UNSUPPORTED_OPERATION)


async def _question(interface: Interface) -> Task:
    need(interface.options.ask_text, "Give --ask-text a message that makes the agent ask a question.")
    task = task_in(answer_in(await interface.send(user_message(interface.options.ask_text))))
    need(task.status.state is INPUT_REQUIRED, f"--ask-text led to {task.status.state}, and not to a question.")
    return task


@CONTINUATION.check("3.4.3", "An answer that names another context is refused")
async def _(interface: Interface) -> None:
    task = await interface.shared(_question)
    reply = await interface.send(interface.message(task_id=task.id, context_id=new_id()))
    expect(reply.is_refusal, f"It got {reply}")


@CONTINUATION.check("3.4.3", "An answer with only a taskId resumes that task in its context")
async def _(interface: Interface) -> None:
    task = await interface.shared(_question)
    need((await interface.get(task.id)).status.state is INPUT_REQUIRED, "The task no longer waits for an answer.")
    resumed = task_in(answer_in(await interface.send(interface.message(task_id=task.id))))
    expect_equal("The task and context", [resumed.id, resumed.context_id], [task.id, task.context_id])
