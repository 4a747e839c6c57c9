"""Push configurations, which are also the outbox: each has a cursor into its task's events."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import asdict, replace

from dsh_a2a.i18n import packed
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import task_not_found
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.operations import VERSION
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import TaskPushNotificationConfig

from . import reads, stored_bytes
from .accounts import Account, AccountId
from .database import Reader
from .records import Record
from .writer import PUSH_OWED, Batch

NO_EVENT = -1  # as a cursor: the webhook is owed the finished task, in place of events

_WEBHOOKS = {"webhooks"}
_FREE = "(w.owner = ? OR w.owner NOT IN (SELECT epoch FROM replicas))"
_OWED = "w.head > w.delivered AND w.abandoned = 0"


class Webhook(TaskPushNotificationConfig):
    """A configuration as it is stored."""

    protocol_version: str = VERSION  # of the bodies that are posted to it


def _as_shown(stored: bytes) -> bytes:
    return codec.encode(replace(codec.load(stored, Webhook), protocol_version=VERSION))  # a default is left out


async def with_id(db: Reader, task_number: int, config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
    """Clients repeat their configuration in each message of a task. A second webhook would get every chunk again.

    A webhook that exists keeps its version, since its progress counts that version's posts.
    """
    if config.id and not task_number:
        return config
    sql = "SELECT id, config FROM webhooks WHERE task = ? ORDER BY n"
    for webhook_id, stored in await db.all(sql, task_number, tables=_WEBHOOKS):
        known = codec.load(stored, Webhook)
        if config.id == webhook_id if config.id else (known.url, known.token) == (config.url, config.token):
            return replace(Webhook(**asdict(config)), id=webhook_id, protocol_version=known.protocol_version)
    return replace(config, id=config.id or new_id())


async def count_others(db: Reader, task_number: int, webhook_id: str) -> int:
    sql = "SELECT count(*) FROM webhooks WHERE task = ? AND id != ?"
    [(others,)] = await db.all(sql, task_number, webhook_id, tables=_WEBHOOKS)
    return int(others)


async def _size(db: Reader, task_number: int, webhook_id: str) -> int:
    sql = "SELECT length(config) FROM webhooks WHERE task = ? AND id = ?"
    row = await db.one(sql, task_number, webhook_id, tables=_WEBHOOKS)
    return int(row[0]) if row else 0


async def attach(batch: Batch, account: Account, record: Record, config: TaskPushNotificationConfig) -> bytes:
    stored = codec.encode(replace(config, task_id=record.id, tenant=""))
    batch.signals.add(PUSH_OWED)
    stored_bytes.add(batch, account, record.n, len(stored) - await _size(batch.db, record.n, config.id))
    # A corrected configuration keeps its place, and gets what the old one was owed.
    retry = "UPDATE webhooks SET config = ?, attempts = 0, abandoned = 0, due = 0, error = '' WHERE task = ? AND id = ?"
    if not await batch.db.run(retry, stored, record.n, config.id, tables=_WEBHOOKS):
        # Whoever registers just too late still learns how the task ended.
        delivered = NO_EVENT if record.state in TERMINAL else record.seq
        await batch.db.run(
            "INSERT INTO webhooks (task, id, account, head, delivered, config) VALUES (?, ?, ?, ?, ?, ?)",
            *(record.n, config.id, account.n, record.seq, delivered, stored),
            tables=_WEBHOOKS,
        )
        account.counters.webhooks += 1
    return stored


async def create(
    batch: Batch, account: Account, config: TaskPushNotificationConfig, check_room: Callable[[int], None]
) -> bytes:
    """`check_room` is told how many other webhooks the task has, and may refuse."""
    record = await reads.task(batch.db, account.n, config.task_id)
    if not record:
        raise task_not_found()
    config = await with_id(batch.db, record.n, config)
    check_room(await count_others(batch.db, record.n, config.id))
    return _as_shown(await attach(batch, account, record, config))


async def _task_number(db: Reader, account: int, task_id: str) -> int:
    row = await db.one("SELECT n FROM tasks WHERE id = ? AND account = ?", task_id, account)
    if not row:
        raise task_not_found()
    return int(row[0])


async def delete(batch: Batch, account: Account, task_id: str, webhook_id: str) -> None:
    n = await _task_number(batch.db, account.n, task_id)
    stored_bytes.add(batch, account, n, -await _size(batch.db, n, webhook_id))
    account.counters.webhooks -= await batch.db.run("DELETE FROM webhooks WHERE task = ? AND id = ?", n, webhook_id)


async def configs(db: Reader, account: int, task_id: str) -> dict[str, bytes]:
    """By id, oldest first."""
    n = await _task_number(db, account, task_id)
    return {
        row[0]: _as_shown(row[1])
        for row in await db.all("SELECT id, config FROM webhooks WHERE task = ? ORDER BY n", n)
    }


async def due(db: Reader, epoch: int, now: int, per_account: int) -> list[tuple[AccountId, int]]:
    """Webhooks to deliver to now, no more than `per_account` of any one account."""
    rows = await db.all(
        f"""
        SELECT a.agent, a.peer, owed.n FROM (
            SELECT w.n, w.account, row_number() OVER (PARTITION BY w.account ORDER BY w.due, w.n) AS place
            FROM webhooks w WHERE {_OWED} AND w.due <= ? AND {_FREE}
        ) AS owed JOIN accounts a ON a.n = owed.account WHERE place <= ? ORDER BY place
        """,
        *(now, epoch, per_account),
    )
    return [(AccountId(agent, peer), n) for agent, peer, n in rows]


async def next_due(db: Reader, now: int) -> int | None:
    [(soonest,)] = await db.all(f"SELECT min(due) FROM webhooks w WHERE {_OWED} AND w.due > ?", now)
    return None if soonest is None else int(soonest)


class Delivery(Struct):
    n: int
    account: int
    task_number: int
    delivered: int
    upto: int
    posted: int
    numbered: int  # the next post's number, less one
    attempts: int
    config: Webhook
    stored: bytes  # the configuration, as its row has it
    due: int = 0
    abandoned: bool = False
    error: str = ""


async def take(batch: Batch, account: Account, n: int) -> Delivery | None:
    """Makes this replica the one that delivers to a webhook, so that its posts stay in order.

    The range of events is fixed here, before the first post, so that a repeat after a crash has the same body.
    """
    row = await batch.db.one(
        f"SELECT task, head, delivered, upto, posted, numbered, attempts, config, owner FROM webhooks w "
        f"WHERE n = ? AND {_OWED} AND due <= ? AND {_FREE}",
        *(n, batch.now, batch.epoch),
        tables={"webhooks", "replicas"},
    )
    if not (row and batch.epoch):
        return None
    task_number, head, delivered, upto, posted, numbered, attempts, stored, owner = row
    if owner != batch.epoch or not upto:
        upto = upto or head
        await batch.db.run(
            "UPDATE webhooks SET owner = ?, upto = ? WHERE n = ?", batch.epoch, upto, n, tables=_WEBHOOKS
        )
    config = codec.load(stored, Webhook)
    return Delivery(n, account.n, task_number, delivered, upto, posted, numbered, attempts, config, stored)


async def save(batch: Batch, account: Account, delivery: Delivery) -> bool:
    """False if the webhook has been deleted, replaced or taken over. A new one inherits no failure."""
    progress = (delivery.delivered, delivery.upto, delivery.posted, delivery.numbered)
    retry = (delivery.attempts, delivery.due, int(delivery.abandoned), packed(delivery.error))
    update = "UPDATE webhooks SET delivered = ?, upto = ?, posted = ?, numbered = ?"
    ours = "WHERE n = ? AND owner = ?"
    if await batch.db.run(
        f"{update}, attempts = ?, due = ?, abandoned = ?, error = ? {ours} AND config = ?",
        *(*progress, *retry, delivery.n, batch.epoch, delivery.stored),
        tables=_WEBHOOKS,
    ):
        return True
    await batch.db.run(f"{update} {ours}", *progress, delivery.n, batch.epoch, tables=_WEBHOOKS)
    return False


async def finish(batch: Batch, account: Account, delivery: Delivery, merge_until: int) -> None:
    """Records a whole delivery. What has come since waits until `merge_until`, unless it holds a status."""
    status = "SELECT 1 FROM tasks WHERE n = ? AND seq > ?"
    has_status = await batch.db.one(status, delivery.task_number, delivery.delivered, tables={"tasks"})
    delivery.due = 0 if has_status else merge_until
    await save(batch, account, delivery)
