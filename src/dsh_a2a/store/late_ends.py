"""A task that ends with an old timestamp: a clock was set back or is behind, or an outage held its commit up.

The background jobs go through the ended tasks in the order of their timestamps, so they may have passed it. The commit
that stores such an end sends them back, and a report reads for itself whatever they have to do again.
"""

from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import DAY_MS
from dsh_a2a.protocol.types import TaskState

from . import progress
from .writer import Batch


def is_late(batch: Batch, state: TaskState, at: int) -> bool:
    return at <= batch.late_until and state in TERMINAL


async def rewind_jobs(batch: Batch, at: int) -> None:
    """This also voids what they have read and not yet stored, which lacks the task."""
    await batch.db.exclude()
    indexed, counted = await progress.of(batch.db, "search"), await progress.of(batch.db, "outcomes")
    if at <= indexed.updated:
        indexed = indexed._replace(updated=at, task=0)
    if at < counted.updated:
        # Every slot lies within a day. A clock that was further ahead has also had the oldest ones deleted too soon.
        counted = counted._replace(updated=at - at % DAY_MS if counted.updated - at < DAY_MS else 0)
        await batch.db.run("DELETE FROM outcomes WHERE at >= ?", counted.updated)
    progress.save(batch, "search", indexed)
    progress.save(batch, "outcomes", counted)
