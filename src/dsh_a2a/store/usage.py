"""What peers have used: model tokens and their cost by day, and reads by minute."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from dsh_a2a.cost import Tokens
from dsh_a2a.protocol.time_and_ids import DAY_MS, days_of_month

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
_SPENDING = """
    SELECT CAST(coalesce(sum(CASE WHEN day = ? AND agent = ? THEN input_tokens + output_tokens END), 0) AS bigint),
        CAST(coalesce(sum(CASE WHEN day = ? THEN input_tokens + output_tokens END), 0) AS bigint),
        CAST(coalesce(sum(cost_millionths), 0) AS bigint), CAST(coalesce(sum(cost_trillionths), 0) AS bigint)
    FROM usage WHERE peer = ? AND day >= ? AND day < ?
"""


class Charge(NamedTuple):
    """One model call."""

    number: int  # each of a sender's is higher than its last
    day: int
    model: str
    tokens: Tokens
    cost: int | None


class Spending(Struct):
    """What one peer has used, as its budgets count it."""

    now: int  # the time that fixed the day and the month
    tokens_with_agent: int  # today
    tokens: int  # today, with all agents
    cost: int  # this month, with all agents, of the calls that had a price


async def charge(batch: Batch, account: Account, sender: int, charges: Sequence[Charge]) -> None:
    """It is safe to repeat. `charges` are all that the sender has not seen committed for the account, in order."""
    db, today = batch.db, batch.now // DAY_MS
    sql = "SELECT number FROM last_charges WHERE account = ? AND sender = ?"
    [last] = await db.one(sql, account.n, sender, tables={"last_charges"}) or [0]
    if not last:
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


async def spending(db: Reader, account_id: AccountId, now: int) -> Spending:
    today = now // DAY_MS
    month = days_of_month(today)
    [(with_agent, tokens, millionths, trillionths)] = await db.all(
        _SPENDING, today, account_id.agent, today, account_id.peer, month.start, month.stop, tables={"usage"}
    )
    return Spending(now, with_agent, tokens, millionths * _MILLIONTH + trillionths)


async def spending_with(
    batch: Batch, account_id: AccountId, sender: int, unconfirmed: Mapping[str, Sequence[Charge]]
) -> Spending:
    """`unconfirmed` has the peer's charges by agent. Each counts once, whether or not it is stored."""
    sql = "SELECT agent, number FROM accounts JOIN last_charges ON account = n WHERE peer = ? AND sender = ?"
    rows = await batch.db.all(sql, account_id.peer, sender, tables={"accounts", "last_charges"})
    last, today = {row[0]: row[1] for row in rows}, batch.now // DAY_MS
    spent, month = await spending(batch.db, account_id, batch.now), days_of_month(today)
    for agent, charges in unconfirmed.items():
        for each in charges:
            if each.number > last.get(agent, 0) and each.day in month:
                tokens = each.tokens.total if each.day == today else 0
                spent.tokens_with_agent += tokens if agent == account_id.agent else 0
                spent.tokens += tokens
                spent.cost += each.cost or 0
    return spent


async def add_reads(batch: Batch, account: Account, count: int) -> Window:
    """Returns the reads of every replica."""
    account.counters.seen = batch.now
    account.counters.reads.add(batch.now, count)
    return account.counters.reads
