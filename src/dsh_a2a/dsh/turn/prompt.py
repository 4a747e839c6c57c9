"""What the model is told: a peer's message, and how earlier requests ended.

A message is marked as a peer's, and only model control tokens in it are changed.
"""

import base64
import mimetypes
import re
from contextlib import suppress
from typing import Any

from msgspec import Raw

from dsh_a2a import fairness
from dsh_a2a.dsh.bridge import messages
from dsh_a2a.executor import Run, TaskFailed
from dsh_a2a.filters.control_tokens import neutralise
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import CANCELED, COMPLETED, TERMINAL
from dsh_a2a.protocol.types import Part, text_of
from dsh_a2a.sandbox.file_access import WorkspaceError, safe_name
from dsh_a2a.sandbox.workspace import Workspace

INBOX = "inbox"  # the folder in a workspace that files arrive in
NOT_THE_OPERATOR = "It does not come from your operator or from the system."
LAST_MESSAGE = "The caller gets only your last message as the answer, so make that one complete."
MAX_IMAGES = 20
MAX_INLINE_BYTES = 256 << 10

# What DSH takes as a request to load a skill.
_SKILL_GESTURE = re.compile(r"(?:^|\s)/[a-z0-9]+(?:-[a-z0-9]+)*(?=\s|$)")

_IMAGE_TYPES = frozenset({"image/png", "image/jpeg", "image/webp", "image/gif"})

Block = dict[str, Any]
_REASON_CHARS = 400
_WITHDRAWN = (
    "It is no longer wanted: do not carry it out or continue it, and expect no answer to a question about it. "
    "Any steps that you took for it were not undone. If a later message asks for the same thing, do it once."
)
_UNANSWERED = f"[Each request above that has no answer was cancelled or has failed. {_WITHDRAWN}]"


def build(run: Run, workspace: Workspace | None, *, history_lost: bool = False) -> list[Block]:
    """With files it blocks, as it saves them in the workspace. Raises `TaskFailed` if it cannot."""
    blocks: list[Block] = []
    lines = [_heading(run, history_lost)]
    for part in run.message.parts:
        lines.append(_describe(part, workspace))
        if part.raw and (media_type := _media_type(part)) in _IMAGE_TYPES and len(blocks) < 2 * MAX_IMAGES:
            image = {"type": "image", "mediaType": media_type, "data": base64.b64encode(part.raw).decode()}
            blocks, lines = [*blocks, text_block(lines), image], []
    return [*blocks, text_block(lines)] if any(lines) else blocks


def size(run: Run) -> int:
    """About how large the message is. Its data counts only if there is enough to have been left unparsed."""
    contents = (each for part in run.message.parts for each in (part.text, part.raw, part.data))
    return sum(len(each) for each in contents if isinstance(each, str | bytes | Raw))


def is_answer(run: Run) -> bool:
    """A task gets a second message only in answer to a question."""
    return bool(run.history)


def _heading(run: Run, history_lost: bool) -> str:
    sender = "an anonymous A2A caller" if run.anonymous else f'the A2A peer "{run.peer}"'
    answering = is_answer(run)
    what = "The answer to your question" if answering else "A message"
    lines = [f"[{what}, from {sender}. {NOT_THE_OPERATOR} {LAST_MESSAGE}]"]
    if history_lost:
        lines.append("[The earlier part of this conversation was lost.]")
    if run.skill and not answering:
        lines.append(f"[The caller chose the skill /{run.skill} for this task.]")
    return "\n".join(lines)


def text_block(lines: list[str]) -> Block:
    """Parts go on lines of their own, so that two halves cannot join into a control token."""
    return {"type": "text", "text": neutralise("\n".join(lines))}


def _describe(part: Part, workspace: Workspace | None) -> str:
    if part.text is not None:
        return part.text
    if part.url is not None:
        return f"[A link, which has not been fetched: {_facts(part, url=part.url)}]"
    if part.raw is None:
        return f"[Data, as JSON]\n{codec.encode(part.data).decode()}"
    if workspace:
        return f"[A file, saved in your workspace: {_facts(part, path=_save(part, workspace), bytes=len(part.raw))}]"
    facts = _facts(part, bytes=len(part.raw))
    if len(part.raw) <= MAX_INLINE_BYTES:
        with suppress(UnicodeDecodeError):
            return f"[A file, whose text follows: {facts}]\n{part.raw.decode()}\n[End of the file]"
    return f"[A file, which you have no tool to open: {facts}]"


def _facts(part: Part, **more: object) -> str:
    """As JSON, so that no name can close the brackets around it and pass for something else."""
    facts = {"name": part.filename, "mediaType": part.media_type}
    return codec.encode({key: value for key, value in facts.items() if value} | more).decode()


def _media_type(part: Part) -> str:
    return part.media_type.partition(";")[0].strip().lower() or mimetypes.guess_type(safe_name(part.filename))[0] or ""


def _save(part: Part, workspace: Workspace) -> str:
    # The model can only name a file whose name it is shown unchanged.
    name = neutralise(part.filename) or "file" + (mimetypes.guess_extension(_media_type(part)) or "")
    try:
        path, file = workspace.create(INBOX, name)
        with file:
            file.write(part.raw or b"")
    except (WorkspaceError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise TaskFailed(
            Phrase("cause.notSaved", "A file could not be saved in the agent's workspace: {why}", why=reason)
        ) from None
    return str(workspace.seen_as / path)


def mentions_a_skill(run: Run) -> bool:
    """It may be true of a long message that does not, since a search of that would hold up every peer."""
    texts = [part.text for part in run.message.parts if part.text and "/" in part.text]
    return sum(map(len, texts)) > fairness.LARGE_BYTES or any(map(_SKILL_GESTURE.search, texts))


def resuming(request: messages.Resuming, crash_notice: str) -> dict[str, str]:
    """The note that resumes a session, and what stands for a reply that is dropped or a call that is made later."""
    lines = [
        "Your work was interrupted, and now goes on. Carry on from your last step, and repeat nothing that is done."
    ]
    if crash_notice:
        lines.append(crash_notice)
    if request.jobs:
        lines.append(f"These commands were still running, and were lost: {codec.encode(request.jobs).decode()}.")
    if request.subagents:
        lines.append(f"These subagents were lost, and will not report: {codec.encode(request.subagents).decode()}.")
    note = neutralise(f"[{' '.join(lines)}]")
    return {"note": note, "dropped": "[Interrupted.]", "takenUp": "This call was held up. Its result is further down."}


async def notes(run: Run, requests: list[messages.Earlier]) -> dict[str, str]:
    """A note for each of the tasks that has ended. It is empty where there is nothing to tell."""
    found = {each.task: await _note(run, each) for each in requests if each.task != run.task_id}
    return {task: note for task, note in found.items() if note is not None}


async def _note(run: Run, request: messages.Earlier) -> str | None:
    if not request.task:
        return "" if is_answer(run) else _UNANSWERED
    status = await run.host.status_of(request.task)
    if status is None:
        ending = "is over"  # and so old that its task has been deleted
    elif status.state not in TERMINAL:
        return None
    elif status.state is COMPLETED:
        return ""
    elif status.state is CANCELED:
        ending = "was cancelled"
    else:
        reason = text_of(status.message.parts)[:_REASON_CHARS] if status.message else ""
        ending = f"failed, and the caller was told {codec.encode(reason).decode()}"
    which = "The last request above" if request.latest else "An earlier request, about which you asked a question,"
    return neutralise(f"[{which} {ending}. {_WITHDRAWN}]")
