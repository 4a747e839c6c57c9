"""What a task was asked, as one bounded text: all that its peer wrote, with the names of the files that it sent.

Lists show its start, and a search looks in it. For an ended task the search index holds it. For any other it is read
from the history, and a large history is read only once for each message of the peer's.
"""

import asyncio

from msgspec import Raw, Struct

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Role

from .database import Reader

START_CHARS = 3000
END_CHARS = 1000  # a question often follows a long paste

_SMALL_BYTES = 16 << 10
_MAX_REMEMBERED = 2000

# For a query of `tasks t`: the columns that `text` takes after the first.
COLUMNS = f"""t.n, t.id, t.turn,
    (SELECT asked FROM search_tasks s WHERE s.updated = t.updated AND s.task = t.n AND deleted = 0),
    (SELECT messages FROM histories WHERE task = t.n AND length(messages) <= {_SMALL_BYTES})"""

_of_large: dict[tuple[str, int], str] = {}  # by a task's id and turn


class _Part(Struct):
    text: str = ""
    filename: str = ""
    data: Raw = Raw()


class _Message(Struct):
    role: Role = Role.UNSPECIFIED
    parts: list[_Part] = []


async def text(db: Reader, n: int, task_id: str, turn: int, indexed: bytes | None, small: bytes | None) -> str:
    if indexed is not None:
        return indexed.decode()
    if small is not None:
        return _of_history(small)
    if (found := _of_large.get((task_id, turn))) is None:
        if not (rows := await db.all("SELECT messages FROM histories WHERE task = ?", n)):
            return ""
        found = _of_large[task_id, turn] = await asyncio.to_thread(_of_history, rows[0][0])
        if len(_of_large) > _MAX_REMEMBERED:
            del _of_large[next(iter(_of_large))]
    return found


def _of_history(history: bytes) -> str:
    pieces = []
    for line in history.split(b"\n"):
        if (message := codec.load(line, _Message)).role is Role.USER:
            pieces += [part.text for part in message.parts if not part.filename]
            pieces += [part.filename or bytes(part.data).decode() for part in message.parts]
    whole = "\n".join(filter(None, pieces)).strip()
    return whole if len(whole) <= START_CHARS + END_CHARS else f"{whole[:START_CHARS]} … {whole[-END_CHARS:]}"
