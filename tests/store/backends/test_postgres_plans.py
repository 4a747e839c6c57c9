"""PostgreSQL keeps a statement's plan, and its statistics lag. No request's cost may grow with the store even so."""

import asyncio

import pytest

from dsh_a2a.cost import Tokens
from dsh_a2a.engine.admission_policy import check_webhook_room
from dsh_a2a.protocol.lifecycle import COMPLETED, SUBMITTED, WORKING
from dsh_a2a.protocol.types import TaskPushNotificationConfig
from dsh_a2a.store import accounts, list_tasks, reads, retention, runs, task_control, usage, webhooks
from tests.store.support import ALICE, admit, ending, joined
from tests.support.postgres import Cluster
from tests.support.server import eventually

ROWS = 10_000
MOST_PAGES = 80  # reading any one of the filled tables or their indexes takes more

_N = f"FROM generate_series(1000001, {1000000 + ROWS}) AS i"
_ACCOUNT, _LONG = "1 + i / {per_context} % {account_ids}", "repeat(md5(i::text), 2)"
FILL = f"""
    INSERT INTO contexts SELECT {_ACCOUNT}, {_LONG}, 1, 1, 1, i, NULL {_N};
    INSERT INTO tasks SELECT i, {_LONG}, {_ACCOUNT}, repeat(md5((i / {{per_context}})::text), 2),
        3, 9e12 + i, 9e12 + i, 1, 1, 0, NULL, NULL, '', '[]' {_N};
    INSERT INTO histories SELECT i, '', repeat('x', 100)::bytea {_N};
    INSERT INTO artifacts SELECT i, 1, repeat('x', 100)::bytea {_N};
    INSERT INTO events SELECT i, 1, 3, repeat('x', 100)::bytea {_N};
    INSERT INTO notes SELECT i, i, i, 'state', repeat('x', 100)::bytea {_N};
    INSERT INTO receipts SELECT {_ACCOUNT}, {_LONG}::bytea, i {_N};
    INSERT INTO webhooks (n, task, id, account, head, delivered, config)
        SELECT i, i, 'hook', {_ACCOUNT}, 1, 1, repeat('x', 100)::bytea {_N};
"""


@pytest.fixture(scope="module")
def cluster():
    with Cluster(shared_preload_libraries="pg_stat_statements", autovacuum="off") as cluster:
        cluster.sql("CREATE EXTENSION pg_stat_statements")
        yield cluster


async def exercise(store, name):
    db, epoch = store.reader, store.epoch
    running, _, queued, canceled = await asyncio.gather(
        *(admit(store, message_id=message_id, context_id=name) for message_id in "aabc")
    )
    record, account = running.record, await accounts.find(db, ALICE)
    webhook = TaskPushNotificationConfig(task_id=record.id, id="hook", url="x")
    await store.write(ALICE, webhooks.create, webhook, check_webhook_room)
    await runs.unattended(db, epoch)
    await runs.control_flags(db, [record.id, queued.record.id])
    await task_control.open_tasks(db, account.n, name)
    await task_control.longest_waits(db)
    await store.write(ALICE, task_control.cancel, canceled.record.id)
    await store.write(ALICE, runs.write, ending(record, COMPLETED), True)
    claimed_task = (await store.write(ALICE, runs.claim, name)).claimed_task
    started = await store.write(ALICE, runs.move_queued, claimed_task, WORKING, "", b"{}", b"{}")
    await store.write(ALICE, runs.hand_over, name)
    await reads.task(db, account.n, started.id)
    await reads.account_of(db, started.id)
    await reads.events(db, started.n, 0)
    await store.write(ALICE, runs.write, ending(started, COMPLETED), False)
    await store.write(ALICE, usage.charge, len(name), [usage.Charge(1, 1, "m", Tokens(1, 1), 1)])
    await store.write(ALICE, task_control.expire, 2**62, "late")

    [(_, n), *_] = await webhooks.due(db, epoch, 2**62, 10)
    await store.write(ALICE, webhooks.finish, await store.write(ALICE, webhooks.take, n), 0)
    await webhooks.next_due(db, 0)
    await webhooks.configs(db, account.n, record.id)
    await store.write(ALICE, webhooks.delete, record.id, "hook")

    account = await accounts.find(db, ALICE)
    for context_id, state in (("", None), ("", COMPLETED), ("", SUBMITTED), (name, None), (name, COMPLETED)):
        for after in (None, list_tasks.Cursor(record.created, record.id)):
            await list_tasks.page(db, db, account, list_tasks.Query(context_id, state, 0, after, 1, None, True))

    await retention.with_spent_events(db, 0)
    await store.write_global(retention.delete_events, [record.n])
    await retention.with_old_tasks(db, 0)
    await retention.with_empty_contexts(db)
    assert not await store.write(ALICE, retention.delete_tasks, 2**62, "no such context")
    assert not await store.write(ALICE, retention.delete_contexts, False, "no such context")
    assert await store.write(ALICE, retention.delete_tasks, 8 * 10**12)
    assert await store.write(ALICE, retention.delete_contexts, False)


@pytest.mark.parametrize(("account_ids", "per_context"), [(1, 1), (1, 100), (50, 3)])
async def test_no_statement_reads_more_as_the_store_fills(cluster, account_ids, per_context):
    url = cluster.fresh_database()
    async with joined(url) as store:
        await exercise(store, "early")
        cluster.sql(FILL.format(account_ids=account_ids, per_context=per_context), url)
        analyzed = f"SELECT count(*) FROM pg_class WHERE relkind = 'r' AND reltuples >= {ROWS}"
        await eventually(lambda: cluster.sql(analyzed, url) == str(FILL.count("INSERT")))
        await exercise(store, "planned")
        cluster.sql("SELECT pg_stat_statements_reset()")
        await exercise(store, "measured")
    read = "(shared_blks_hit + shared_blks_read) / calls"
    assert int(cluster.sql("SELECT count(*) FROM pg_stat_statements")) > 50
    costly = cluster.sql(f"SELECT {read}, query FROM pg_stat_statements WHERE {read} > {MOST_PAGES}")
    assert not costly, costly
