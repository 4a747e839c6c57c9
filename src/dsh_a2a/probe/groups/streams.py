"""Streams: sending, subscribing, and whether frames arrive while the task runs."""

import asyncio

from dsh_a2a.client import user_message
from dsh_a2a.probe.checks import Group, Mismatch, Skip, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import TOO_QUICK, Interface, task_in
from dsh_a2a.probe.reply import Reply
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import CANCELED, INTERRUPTED, TERMINAL
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import StreamResponse, Task, TaskState, text_of

from .tasks import texts_of

STREAMING = Group[Interface]("streaming")
SUBSCRIBING = Group[Interface]("subscribing")
BUFFERING = Group[Interface]("buffering")

_BUFFERED = "Something between here and the agent holds streams back. For nginx, set `proxy_buffering off`."


def state_of(frame: StreamResponse) -> TaskState | None:
    holder = frame.task or frame.status_update
    return holder.status.state if holder else None


def _last_state(frames: list[StreamResponse]) -> TaskState | None:
    return next(filter(None, map(state_of, reversed(frames))), None)


def _folded(frames: list[StreamResponse]) -> dict[str, str]:
    """Each artifact's text, as a client that obeys the append flags has it."""
    pieces: dict[str, list[str]] = {}
    for frame in frames:
        if frame.task:
            pieces |= {name: [text] for name, text in texts_of(frame.task).items()}
        elif update := frame.artifact_update:
            name = update.artifact.artifact_id
            if not update.append:
                pieces[name] = []
            pieces.setdefault(name, []).append(text_of(update.artifact.parts))
    return {name: "".join(texts) for name, texts in pieces.items()}


def _expect_stream(reply: Reply) -> None:
    reply.result(StreamResponse)
    expect(reply.is_stream, f"The Content-Type is {reply.media_type}, not text/event-stream.")


async def _streamed(interface: Interface) -> list[StreamResponse]:
    interface.need_streaming()
    _expect_stream(reply := await interface.stream(interface.message()))
    return await reply.frames()


async def _streamed_task(interface: Interface) -> tuple[Task, list[StreamResponse]]:
    frames = await interface.shared(_streamed)
    if not frames[0].task:
        raise Skip("The stream does not open with a task.")
    return frames[0].task, frames


@STREAMING.check("3.1.2", "A stream is server-sent events, each a valid frame, and it closes")
async def _(interface: Interface) -> None:
    await interface.shared(_streamed)


@STREAMING.check("3.1.2", "It opens with a task, or is one message")
async def _(interface: Interface) -> None:
    first, *rest = await interface.shared(_streamed)
    expect(first.task or first.message, f"The first frame is {quote(first)}")
    expect(not (first.message and rest), "More frames follow a message.")


@STREAMING.check("4.2", "Every update names that task and its context")
async def _(interface: Interface) -> None:
    task, frames = await _streamed_task(interface)
    updates = [update for frame in frames if (update := frame.status_update or frame.artifact_update)]
    need(updates, "The stream has no update.")
    for update in updates:
        expect_equal("An update's task and context", [update.task_id, update.context_id], [task.id, task.context_id])


@STREAMING.check("3.1.2", "It closes when the task ends or needs input")
async def _(interface: Interface) -> None:
    state = _last_state((await _streamed_task(interface))[1])
    expect(state in TERMINAL | INTERRUPTED, f"It closed in {state}.")


@STREAMING.check("3.5.2", "No update follows a terminal state")
async def _(interface: Interface) -> None:
    _, frames = await _streamed_task(interface)
    ends = [index for index, frame in enumerate(frames) if state_of(frame) in TERMINAL]
    need(ends, "The task did not end.")
    for frame in frames[ends[0] + 1 :]:  # a closing snapshot is allowed (§11.7)
        expect(frame.task and state_of(frame) is state_of(frames[ends[0]]), f"After the end came {quote(frame)}")


@STREAMING.check("4.2.2", "A chunk appends only to an artifact that has been sent")
async def _(interface: Interface) -> None:
    task, frames = await _streamed_task(interface)
    updates = [frame.artifact_update for frame in frames if frame.artifact_update]
    need(updates, "The stream has no artifact update.")
    known = set(texts_of(task))
    for update in updates:
        name = update.artifact.artifact_id
        expect(name in known or not update.append, f"The first chunk of {quote(name)} has append: true.")
        known.add(name)


@STREAMING.check("3.5.2", "The frames add up to the stored task")
async def _(interface: Interface) -> None:
    task, frames = await _streamed_task(interface)
    need(_last_state(frames) in TERMINAL, "The task did not end.")
    stored = await interface.get(task.id)
    expect_equal("The stream's last state", _last_state(frames), stored.status.state)
    expect_equal("The streamed text", _folded(frames), texts_of(stored))


@STREAMING.check("3.1.2", "A stream to an unknown task is not found")
async def _(interface: Interface) -> None:
    interface.need_streaming()
    (await interface.stream(interface.message(task_id=new_id()))).expect_fault(Fault.TASK_NOT_FOUND)


@STREAMING.check("3.5.2", "Hanging up does not cancel the task")
async def _(interface: Interface) -> None:
    try:
        await interface.shared(_expect_unbuffered)
    except Mismatch:
        raise Skip("Streams are held back, so the task's id would not come until it had ended.") from None
    reply = await interface.stream(user_message(interface.options.slow_text))
    task = task_in(reply.result(StreamResponse))
    reply.close()
    await asyncio.sleep(0.1)  # nothing says when the server has noticed
    state = (await interface.get(task.id)).status.state
    await interface.cancel(task.id)
    expect(state is not CANCELED, "The task was canceled.")
    need(state not in TERMINAL, TOO_QUICK)


@STREAMING.check("3.3.4", "Streams that are not declared are unsupported")
async def _(interface: Interface) -> None:
    need(not interface.target.capabilities.streaming, "The card declares streaming.")
    (await interface.stream(interface.message())).expect_fault(Fault.UNSUPPORTED_OPERATION)
    (await interface.subscribe((await interface.first_task()).id)).expect_fault(Fault.UNSUPPORTED_OPERATION)


async def _subscription(interface: Interface, task: Task) -> Reply | None:
    """None if its first frame, which needs no work of the agent's, does not come."""
    try:
        async with asyncio.timeout(interface.options.patience):
            reply = await interface.subscribe(task.id)
    except TimeoutError:
        return None
    if reply.is_fault(Fault.UNSUPPORTED_OPERATION):
        need((await interface.get(task.id)).status.state not in TERMINAL, TOO_QUICK)
    _expect_stream(reply)
    return reply


async def _followed(interface: Interface) -> tuple[Task, list[list[StreamResponse]]]:
    """A task that three subscribe to. One leaves, the task is ended, and this is what the other two saw."""
    interface.need_streaming()
    task, replies = await interface.start_slow(), []
    for _ in range(3):
        if not (reply := await _subscription(interface, task)):
            await interface.cancel(task.id)
            raise Mismatch(f"No first frame came within {interface.options.patience:g} s.")
        replies.append(reply)
    replies.pop().close()
    return await interface.end(task.id), [await reply.frames() for reply in replies]


@SUBSCRIBING.check("3.1.6", "A subscription opens with the task as it is")
async def _(interface: Interface) -> None:
    task, streams = await interface.shared(_followed)
    for first, *_ in streams:
        expect(first.task and first.task.id == task.id, f"The first frame is {quote(first)}")


@SUBSCRIBING.check("3.5.2", "Each subscriber sees the task end, though another has left")
async def _(interface: Interface) -> None:
    task, streams = await interface.shared(_followed)
    states = [_last_state(frames) for frames in streams]
    need(INTERRUPTED.isdisjoint(states), "The streams closed when the task needed input, which §11.7 allows.")
    expect_equal("Their last state", states, [task.status.state] * len(streams))


@SUBSCRIBING.check("3.5.2", "Subscribers get the same text")
async def _(interface: Interface) -> None:
    first, second = map(_folded, (await interface.shared(_followed))[1])
    need(first or second, "The task made no artifact before it ended.")
    expect_equal("One's text", first, second)


@SUBSCRIBING.check("3.1.6", "Subscribing to an ended task is unsupported")
async def _(interface: Interface) -> None:
    interface.need_streaming()
    (await interface.subscribe((await interface.ended_task()).id)).expect_fault(Fault.UNSUPPORTED_OPERATION)


@SUBSCRIBING.check("3.1.6", "An unknown task is not found")
async def _(interface: Interface) -> None:
    interface.need_streaming()
    (await interface.subscribe(new_id())).expect_fault(Fault.TASK_NOT_FOUND)


async def _expect_unbuffered(interface: Interface) -> None:
    interface.need_streaming()
    task, loop = await interface.start_slow(), asyncio.get_running_loop()
    began = loop.time()
    reply = await _subscription(interface, task)
    waited, state = loop.time() - began, (await interface.get(task.id)).status.state
    await interface.cancel(task.id)
    if not reply:
        raise Mismatch(f"A subscription gave no frame within {interface.options.patience:g} s. {_BUFFERED}")
    expect("Content-Length" not in reply.headers, f"The stream came whole, with a Content-Length. {_BUFFERED}")
    if state in TERMINAL:
        is_late = waited > interface.options.patience / 5
        expect(not is_late, f"The first frame came after {waited:.1f} s, when the task had ended. {_BUFFERED}")
        raise Skip(TOO_QUICK)


@BUFFERING.check("3.1.2", "Frames arrive while the task runs, and are not held back by a proxy")
async def _(interface: Interface) -> None:
    await interface.shared(_expect_unbuffered)
