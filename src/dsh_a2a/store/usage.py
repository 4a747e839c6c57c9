"""What peers have used: model tokens by day, and reads by minute."""

from dsh_a2a.protocol.time_and_ids import DAY_MS

from .accounts import Account, AccountId, Window
from .database import Reader
from .writer import Batch


async def charge(batch: Batch, account: Account, input_tokens: int, output_tokens: int) -> None:
    await batch.db.run(
        """
        INSERT INTO usage VALUES (?, ?, ?, ?, ?) ON CONFLICT (day, agent, peer) DO UPDATE SET
            input_tokens = usage.input_tokens + excluded.input_tokens,
            output_tokens = usage.output_tokens + excluded.output_tokens
        """,
        *(batch.now // DAY_MS, *account.account_id, input_tokens, output_tokens),
        tables={"usage"},
    )


async def spent_today(batch: Batch, account_id: AccountId) -> tuple[int, int]:
    """The day's tokens, and the time that fixed the day. It queues with the writes, so it sees every earlier charge."""
    return await spent(batch.db, account_id, batch.now), batch.now


async def spent(db: Reader, account_id: AccountId, now: int) -> int:
    """The tokens of the day that `now` lies in."""
    row = await db.one(
        "SELECT input_tokens + output_tokens FROM usage WHERE day = ? AND agent = ? AND peer = ?",
        *(now // DAY_MS, *account_id),
        tables={"usage"},
    )
    return row[0] if row else 0


async def add_reads(batch: Batch, account: Account, count: int) -> Window:
    """Returns the reads of every replica."""
    account.counters.seen = batch.now
    account.counters.reads.add(batch.now, count)
    return account.counters.reads
