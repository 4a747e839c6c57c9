"""How far a background job has come through the ended tasks.

A job reads and computes outside any transaction, so that no commit waits for it. Its result is stored only if its
progress is still as it was when it began to read.
"""

from typing import Literal, NamedTuple

from .database import Reader
from .writer import Batch

Job = Literal["outcomes", "search"]

_REPLACE = """(job) DO UPDATE
    SET updated = excluded.updated, task = excluded.task, position = excluded.position, revision = excluded.revision"""


class Progress(NamedTuple):
    """The job has had the tasks up to (`updated`, `task`), and no others."""

    updated: int = 0
    task: int = 0
    position: int = 0
    revision: int = 0


async def of(db: Reader, job: Job) -> Progress:
    return Progress(*await db.one("SELECT updated, task, position, revision FROM progress WHERE job = ?", job) or ())


async def advance(batch: Batch, job: Job, before: Progress, after: Progress) -> bool:
    """False if another replica, or a deletion, has come first."""
    await batch.db.exclude()
    if is_current := await of(batch.db, job) == before:
        save(batch, job, after)
    return is_current


async def invalidate(batch: Batch, job: Job) -> None:
    """Voids whatever the job has read and not yet stored."""
    await batch.db.exclude()
    save(batch, job, await of(batch.db, job))


def save(batch: Batch, job: Job, progress: Progress) -> None:
    """The transaction must have called `exclude` before it read the progress."""
    batch.late_until = max(batch.late_until, progress.updated)
    values = progress._replace(revision=progress.revision + 1)
    batch.db.insert("progress", "job, updated, task, position, revision", job, *values, on_conflict=_REPLACE)
