"""What peers have used: model tokens and their cost by day, and reads by minute."""

from collections.abc import Sequence
from typing import NamedTuple

from dsh_a2a.cost import Tokens
from dsh_a2a.protocol.time_and_ids import DAY_MS

from .accounts import Account, AccountId, Window
from .database import Reader, Row
from .writer import Batch

_SENDER_DAYS = 30  # a process that has stored no charge for this long is forgotten
_MILLIONTH = 1_000_000  # as an amount of money

_KEY = "day, agent, peer, model, priced"
_FIGURES = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_tokens",
    "cost_millionths",
    "cost_trillionths",
)
_COLUMNS = ", ".join((_KEY, *_FIGURES))
_ADD = f"({_KEY}) DO UPDATE SET " + ", ".join(f"{each} = usage.{each} + excluded.{each}" for each in _FIGURES)
SUMS = ", ".join(f"CAST(coalesce(sum({each}), 0) AS bigint)" for each in _FIGURES)  # for `read_sums`
_ADVANCE = "(account, sender) DO UPDATE SET number = excluded.number, day = excluded.day"


class Charge(NamedTuple):
    """One model call."""

    number: int  # each of a sender's is higher than its last
    day: int
    model: str
    tokens: Tokens
    cost: int | None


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
        key = each.day, *account.account_id, each.model, int(each.cost is not None)
        db.insert("usage", _COLUMNS, *key, *each.tokens, *divmod(each.cost or 0, _MILLIONTH), on_conflict=_ADD)


def read_sums(row: Row) -> tuple[Tokens, int]:
    """The tokens, and the cost of those that had a price."""
    *tokens, millionths, trillionths = row
    return Tokens(*tokens), millionths * _MILLIONTH + trillionths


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
    return stored + sum(each.tokens.total for each in unstored), batch.now


async def spent(db: Reader, account_id: AccountId, now: int) -> int:
    """The tokens of the day that `now` lies in."""
    [row] = await db.all(
        f"SELECT {SUMS} FROM usage WHERE day = ? AND agent = ? AND peer = ?",
        *(now // DAY_MS, *account_id),
        tables={"usage"},
    )
    return read_sums(row)[0].total


async def add_reads(batch: Batch, account: Account, count: int) -> Window:
    """Returns the reads of every replica."""
    account.counters.seen = batch.now
    account.counters.reads.add(batch.now, count)
    return account.counters.reads
