from contextlib import asynccontextmanager

from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.engine.admission_policy import AdmissionPolicy
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Role
from dsh_a2a.store import admission, replicas, runs
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.backends.postgres import Postgres
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.records import Change, RunParameters
from dsh_a2a.store.schema import migrate, migrate_to
from dsh_a2a.store.writer import Store

ALICE = AccountId("default", "alice")
ACCOUNT_IDS = {1: AccountId("a", "x"), 2: AccountId("a", "y"), 3: AccountId("b", "x")}
UNLIMITED = AgentSettings(rate_limit_per_minute=0, max_concurrent_tasks=0, max_context_turns=0)


@asynccontextmanager
async def connected(place):
    """`place` is a PostgreSQL URL or a SQLite file."""
    database = await Postgres.connect(place, None) if isinstance(place, str) else Sqlite(place)
    try:
        yield database
    finally:
        await database.close()


@asynccontextmanager
async def _opened(place):
    store = Store(await Postgres.connect(place, None) if isinstance(place, str) else Sqlite(place))
    try:
        yield store
    finally:
        await store.close()


@asynccontextmanager
async def joined(place, lease_ms=600_000):
    """A replica's store, with no engine."""
    async with _opened(place) as store:
        await migrate(store.database)
        store.epoch = await store.write_global(replicas.join, store.database.clock, "test", lease_ms, 0)
        yield store


@asynccontextmanager
async def first_release(place):
    """A store with the schema of release 0.1.0, and no replica."""
    async with _opened(place) as store:
        async with store.database.transaction() as db:
            await migrate_to(1, store.database, db)
        yield store


async def insert(store, table, columns, rows):
    async def write(batch):
        for row in rows:
            batch.db.insert(table, columns, *row)

    await store.write_global(write)


async def add_accounts(store):
    await insert(store, "accounts", "n, agent, peer, figures", [(n, *each, b"{}") for n, each in ACCOUNT_IDS.items()])


def is_within(account, agent, peer):
    return agent in ("", ACCOUNT_IDS[account].agent) and peer in ("", ACCOUNT_IDS[account].peer)


def admit(store, account_id=ALICE, *, message_id="", context_id="", task_id="", text="hello"):
    message = Message(message_id or new_id(), Role.USER, [Part(text)], context_id, task_id)
    incoming = admission.IncomingMessage(message, codec.fingerprint(message), RunParameters(), None, True, None)
    return store.write(account_id, admission.admit, incoming, AdmissionPolicy(UNLIMITED, is_anonymous=False))


def ending(record, state, account_id=ALICE):
    """The write with which a run ends."""
    change = Change(account_id, record.id, record.context_id, record.created, record.seq + 1, state, b"{}")
    return runs.Write(record.n, change, record.state, record.created, record.head, record.parameters)
