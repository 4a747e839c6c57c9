"""Leases, by the database's own clock. Whoever finds one expired deletes it, and with it all that its holder owned."""

from .database import ForegroundReader, Reader
from .writer import QUEUE_CHANGED, Batch


async def join(batch: Batch, clock: str, name: str, lease_ms: int, former_epoch: int) -> int:
    if batch.shared:
        await batch.db.run("DELETE FROM replicas WHERE epoch = ?", former_epoch)
    else:
        await batch.db.run("DELETE FROM replicas")  # the file lock shows that they are dead
    sql = f"INSERT INTO replicas (name, started, expires) VALUES (?, ?, {clock} + ?) RETURNING epoch"
    [(epoch,)] = await batch.db.all(sql, name, batch.now, lease_ms)
    return int(epoch)


async def renew(db: ForegroundReader, clock: str, lease_ms: int, epoch: int) -> bool:
    """False if the lease has been reaped. It commits by itself and ahead of reads, so no backlog costs the lease."""
    sql = f"UPDATE replicas SET expires = {clock} + ? WHERE epoch = ? RETURNING 1"
    return bool(await db.write_urgently(sql, lease_ms, epoch))


async def reap(batch: Batch, clock: str) -> None:
    # A replica that is in the middle of a commit holds its row, and is left for the next round.
    expired = f"SELECT epoch FROM replicas WHERE expires < {clock} FOR UPDATE SKIP LOCKED"
    if await batch.db.run(f"DELETE FROM replicas WHERE epoch IN ({expired})"):
        batch.signals.add(QUEUE_CHANGED)


async def leave(batch: Batch, epoch: int) -> None:
    await batch.db.run("DELETE FROM replicas WHERE epoch = ?", epoch)
    batch.signals.add(QUEUE_CHANGED)


async def has_others(db: Reader, clock: str, epoch: int) -> bool:
    return bool(await db.one(f"SELECT 1 FROM replicas WHERE epoch <> ? AND expires >= {clock} LIMIT 1", epoch))
