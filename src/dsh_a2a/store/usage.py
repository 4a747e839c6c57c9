"""What peers have used: model tokens by day, and reads by minute."""

from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.time_and_ids import DAY_MS, timestamp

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
    )


async def check_budget(db: Reader, account_id: AccountId, budget: int, now: int, unsaved: int = 0) -> None:
    day = now // DAY_MS
    row = await db.one(
        "SELECT input_tokens + output_tokens FROM usage WHERE day = ? AND agent = ? AND peer = ?", day, *account_id
    )
    if (row[0] if row else 0) + unsaved >= budget:
        reset = (day + 1) * DAY_MS
        message = f"Your budget of {budget} tokens a day is spent. It resets at {timestamp(reset)}."
        raise A2AError(Fault.BUDGET_EXCEEDED, message, retry_after=(reset - now) // 1000 + 1)


async def add_reads(batch: Batch, account: Account, count: int) -> Window:
    """Returns the reads of every replica."""
    account.counters.seen = batch.now
    account.counters.reads.add(batch.now, count)
    return account.counters.reads
