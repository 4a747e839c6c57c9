import asyncio
import hashlib
from contextlib import AsyncExitStack

import pytest

from dsh_a2a.cost import Tokens
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.frames import status_frame
from dsh_a2a.protocol.lifecycle import FAILED, SUBMITTED, WORKING
from dsh_a2a.protocol.types import Task, TaskPushNotificationConfig, TaskStatus
from dsh_a2a.store import admin_queries, events, reads, schema, stored_bytes, usage, webhooks
from dsh_a2a.store.accounts import NUMBERS
from dsh_a2a.store.database import StoreError, marks
from dsh_a2a.store.records import Record
from dsh_a2a.store.schema import migrate, migrations
from tests.store.support import ALICE, admit, connected, joined


async def test_replicas_that_start_at_once_migrate_once(url):
    async with AsyncExitStack() as stack:
        databases = [await stack.enter_async_context(connected(url)) for _ in range(4)]
        await asyncio.gather(*map(migrate, databases))
        applied = await databases[0].reader.all("SELECT version FROM migrations ORDER BY version")
        assert [version for (version,) in applied] == list(range(1, len(migrations()) + 1))


async def test_a_store_of_the_first_release_opens_with_its_tasks_webhooks_and_usage(place, monkeypatch):
    head = codec.encode(Task("t", TaskStatus(FAILED), "c"))
    record = Record(7, "t", 3, "c", FAILED, 5, 1, b"{}", head, b'{"messageId":"m"}', b'[{"artifactId":"a"}]')
    config = TaskPushNotificationConfig("https://hooks.example.com/", id="h")
    rows = {
        "accounts (n, agent, peer, figures)": (3, *ALICE, b'{"webhooks":1}'),
        "tasks (n, id, account, context, state, created, updated, seq, turn, origin, head)": (
            *(7, "t", 3, "c", NUMBERS[FAILED], 5, 6, 1, 1, record.parameters, head),
        ),
        "histories": (7, b"", record.messages),
        "artifacts": (7, 1, record.artifacts),
        "events": (7, 1, NUMBERS[FAILED], status_frame(record.load_head())),
        "webhooks (task, id, account, head, delivered, config)": (7, "h", 3, 1, 0, codec.encode(config)),
        "usage": (20_000, *ALICE, 3_000_000_000, 70),
    }
    with monkeypatch.context() as patch:
        patch.setattr(schema, "migrations", lambda: migrations()[:1])
        async with connected(place) as old:
            await migrate(old)
            async with old.transaction() as db:
                for table, row in rows.items():
                    await db.run(f"INSERT INTO {table} VALUES ({marks(row)})", *row)
    async with joined(place) as new:
        assert await reads.task(new.reader, record.account, record.id) == record
        [(account_id, n)] = await webhooks.due(new.reader, new.epoch, 0, 1)
        owed = await new.write(account_id, webhooks.take, n)
        assert (owed.config.url, owed.delivered, owed.upto, owed.numbered) == (config.url, 0, 1, 0)
        size = stored_bytes.TASK_BYTES + record.size() + len(codec.encode(config))
        assert await stored_bytes.by_account(new.reader) == {ALICE: size}

        large = 10**12 * 10**11 + 999_999  # a hundred billion, and less than a millionth
        charges = [usage.Charge(number, 20_000, "m", Tokens(9, 1, 4, 2), large) for number in (1, 2)]
        await new.write(ALICE, usage.charge, 1, charges)
        assert await admin_queries.usage(new.reader, *ALICE, range(20_000, 20_001)) == [
            admin_queries.UsageRow(20_000, ALICE, "", Tokens(3_000_000_000, 70), None),
            admin_queries.UsageRow(20_000, ALICE, "m", Tokens(18, 2, 8, 4), 2 * large),
        ]


def test_a_released_migration_is_unchanged():
    assert hashlib.sha256(migrations()[0].encode()).hexdigest()[:16] == "2e5e148a46994b52"


async def test_a_later_start_keeps_the_data_and_gets_a_new_epoch(place):
    async with joined(place) as first:
        record = (await admit(first)).record
    async with joined(place) as second:
        assert await reads.task(second.reader, record.account, record.id) == record
        assert second.epoch > first.epoch


async def test_a_newer_schema_is_refused(store):
    await store.write_global(lambda batch: batch.db.run("INSERT INTO migrations VALUES (99)"))
    with pytest.raises(StoreError, match=r"schema version 99.*upgrade dsh-a2a"):
        await migrate(store.database)


async def test_the_schema_is_not_changed_under_a_running_replica(url, monkeypatch):
    async with joined(url) as older, connected(url) as newer:
        monkeypatch.setattr(schema, "migrations", lambda: [*migrations(), "CREATE TABLE later (n $int);"])
        with pytest.raises(StoreError, match="replicas of an older one are still using"):
            await migrate(newer)
        await admit(older)
        await older.write_global(lambda batch: batch.db.run("UPDATE replicas SET expires = 0"))
        await migrate(newer)
        assert await newer.reader.all("SELECT n FROM later") == []


async def test_a_migration_that_fails_leaves_nothing(place):
    async with connected(place) as database:
        async with database.transaction() as db:
            await db.script("CREATE TABLE audit (theirs INTEGER);")
        with pytest.raises(StoreError, match=r"could not be set up: .*audit.* already exists"):
            await migrate(database)
        async with database.transaction() as db:
            await db.script("DROP TABLE audit;")
        await migrate(database)


async def test_the_database_itself_refuses_a_second_running_task_in_a_context(store):
    await admit(store, context_id="one")
    queued = (await admit(store, context_id="one")).record

    async def start(batch, account):
        await events.move(batch, account, await reads.task(batch.db, account.n, queued.n), WORKING)

    with pytest.raises(Exception, match=r"(?i)unique"):
        await store.write(ALICE, start)
    assert await reads.state(store.reader, queued.id) is SUBMITTED
