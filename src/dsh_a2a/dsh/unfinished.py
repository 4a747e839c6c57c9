"""The notes that tell a model how earlier requests ended.

A session's log names the task of each request in it. The store is asked how that task ended, so no way of ending can
be missed, and the note is put in the log before the next request, once.
"""

from ..executor import Run
from ..filters.tokens import neutralise
from ..lifecycle import CANCELED, COMPLETED, TERMINAL
from ..protocol import codec
from ..protocol.types import text_of
from . import wire
from .prompt import is_answer

_REASON_CHARS = 400
_WITHDRAWN = (
    "It is no longer wanted: do not carry it out or continue it, and expect no answer to a question about it. "
    "Any steps that you took for it were not undone. If a later message asks for the same thing, do it once."
)
_UNANSWERED = f"[Each request above that has no answer was cancelled or has failed. {_WITHDRAWN}]"


async def notes(run: Run, requests: list[wire.Earlier]) -> dict[str, str]:
    """A note for each of the tasks that has ended. It is empty where there is nothing to tell."""
    found = {each.task: await _note(run, each) for each in requests if each.task != run.task_id}
    return {task: note for task, note in found.items() if note is not None}


async def _note(run: Run, request: wire.Earlier) -> str | None:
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
