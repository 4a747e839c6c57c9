"""What peers have used: model tokens by day, and reads by minute."""

from collections.abc import Sequence
from typing import NamedTuple

from dsh_a2a.protocol.time_and_ids import DAY_MS

from .accounts import Account, AccountId, Window
from .database import Reader
from .writer import Batch

_SENDER_DAYS = 30  # a process that has stored no charge for this long is forgotten

_ADD = """(day, agent, peer) DO UPDATE SET
    input_tokens = usage.input_tokens + excluded.input_tokens,
    output_tokens = usage.output_tokens + excluded.output_tokens
"""
_ADVANCE = "(account, sender) DO UPDATE SET number = excluded.number, day = excluded.day"


class Charge(NamedTuple):
    """One model call."""

    number: int  # each of a sender's is higher than its last
    day: int
    input_tokens: int
    output_tokens: int


async def charge(batch: Batch, account: Account, sender: int, charges: Sequence[Charge]) -> None:
    """It is safe to repeat. `charges` are all that the sender has not seen committed for the account, in order."""
    db, today = batch.db, batch.now // DAY_MS
    if not (last := await last_charge(db, account, sender)):
        sql = "DELETE FROM last_charges WHERE account = ? AND day < ?"
        await db.run(sql, account.n, today - _SENDER_DAYS, tables={"last_charges"})
    if new := [each for each in charges if each.number > last]:
        values = account.n, sender, new[-1].number, today
        db.insert("last_charges", "account, sender, number, day", *values, on_conflict=_ADVANCE)
    for each in new:
        row = each.day, *account.account_id, each.input_tokens, each.output_tokens
        db.insert("usage", "day, agent, peer, input_tokens, output_tokens", *row, on_conflict=_ADD)


async def last_charge(db: Reader, account: Account, sender: int) -> int:
    """The number of the sender's newest charge that is stored, or 0."""
    sql = "SELECT number FROM last_charges WHERE account = ? AND sender = ?"
    row = await db.one(sql, account.n, sender, tables={"last_charges"})
    return row[0] if row else 0


async def spent_today(
    batch: Batch, account: Account, sender: int = 0, charges: Sequence[Charge] = ()
) -> tuple[int, int]:
    """The day's tokens, and the time that fixed the day. Each of `charges` counts once, whether or not it is stored."""
    last = await last_charge(batch.db, account, sender) if charges else 0
    unstored = [each for each in charges if each.number > last and each.day == batch.now // DAY_MS]
    stored = await spent(batch.db, account.account_id, batch.now)
    return stored + sum(each.input_tokens + each.output_tokens for each in unstored), batch.now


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
