"""What a message may carry. What the agent makes of it is its own affair, so the task's history is the witness."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from dsh_a2a.client import user_message
from dsh_a2a.probe.checks import Group, expect_equal, need
from dsh_a2a.probe.interface import Interface, answer_in, task_in
from dsh_a2a.probe.reply import Reply
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.types import GetTaskRequest, Message, Part, StreamResponse

PARTS = Group[Interface]("parts")
NON_ASCII = Group[Interface]("non-ascii")

# Two scripts, a character beyond the first plane, an accent that normalising would join, and a line separator that
# JSON leaves raw.
SAMPLE = "你好，世界 مرحبا 🙂 e\u0301\u2028end"

_ODD_TYPE = "application/x-a2a-probe"
_KINDS: dict[str, Callable[[Interface], Part]] = {
    "data": lambda _: Part(data={"n": 42, "snake_case": [True, None, "é"]}, media_type="application/json"),
    "raw": lambda _: Part(raw="probe ÿ?>~\n".encode(), filename="probe.txt", media_type="text/plain"),
    # The only URL that the server is sure to be allowed to fetch is its own.
    "url": lambda interface: Part(
        url=str(interface.target.card_url.with_query(None)), filename="card.json", media_type="application/json"
    ),
}


def _takes(interface: Interface, media_type: str) -> bool:
    card = interface.target.card
    modes = [*card.default_input_modes, *(mode for skill in card.skills for mode in skill.input_modes)]
    return any(fnmatchcase(media_type, mode.partition(";")[0].strip().lower()) for mode in modes if mode.count("*") < 3)


async def _expect_kept(interface: Interface, sent: Message, answer: StreamResponse) -> None:
    history = (await interface.get(task_in(answer).id)).history
    kept = [message for message in history if message.message_id == sent.message_id]
    need(kept, "The server keeps no copy of the message to compare.")
    expect_equal("The message in the history", _contents(kept[0]), _contents(sent))


def _contents(message: Message) -> list[Part]:
    """A server may fill in a media type or add metadata."""
    return [Part(part.text, part.raw, part.url, part.data, part.filename) for part in message.parts]


def _add_part_checks(kind: str, make: Callable[[Interface], Part]) -> None:
    async def send(interface: Interface) -> tuple[Message, Reply]:
        message = user_message(interface.options.text, make(interface))
        return message, await interface.send(message)

    @PARTS.check("4.1.6", f"A {kind} part is taken, or refused as an unsupported content type")
    async def _(interface: Interface) -> None:
        _, reply = await interface.shared(send)
        if reply.is_refusal:
            reply.expect_fault(Fault.CONTENT_TYPE_NOT_SUPPORTED)
        else:
            answer_in(reply)

    @PARTS.check("4.1.6", f"A {kind} part is kept as it was sent")
    async def _(interface: Interface) -> None:
        message, reply = await interface.shared(send)
        need(not reply.is_refusal, "The agent does not take it.")
        await _expect_kept(interface, message, answer_in(reply))


for _kind, _make in _KINDS.items():
    _add_part_checks(_kind, _make)


@PARTS.check("3.1.1", "A media type that the card does not list is refused", advice=True)
async def _(interface: Interface) -> None:
    need(not _takes(interface, _ODD_TYPE), "The card takes any media type.")
    reply = await interface.send(user_message(interface.options.text, Part(raw=b"\0", media_type=_ODD_TYPE)))
    reply.expect_fault(Fault.CONTENT_TYPE_NOT_SUPPORTED)


def _foreign(interface: Interface) -> Message:
    return user_message(f"{interface.options.text}\n{SAMPLE}")


@NON_ASCII.check("4.1.6", "Text in other scripts is kept as it was sent")
async def _(interface: Interface) -> None:
    message = _foreign(interface)
    await _expect_kept(interface, message, answer_in(await interface.send(message)))


@NON_ASCII.check("3.1.2", "It comes through a stream unchanged")
async def _(interface: Interface) -> None:
    interface.need_streaming()
    message = _foreign(interface)
    history = task_in((await (await interface.stream(message)).frames())[0]).history
    kept = [each for each in history if each.message_id == message.message_id]
    need(kept, "The stream holds no copy of the message to compare.")
    expect_equal("The message in the stream", _contents(kept[0]), _contents(message))


@NON_ASCII.check("11.5", "An unknown id in another script is not found")
async def _(interface: Interface) -> None:
    reply = await interface.call("GetTask", GetTaskRequest("任务-é"))
    reply.expect_fault(Fault.TASK_NOT_FOUND, Fault.INVALID_PARAMS)
