"""The overview and the context list, against a plain model of the same rows."""

import asyncio
import random
from collections import Counter
from types import SimpleNamespace

from dsh_a2a.admin.operations import reports
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms, timestamp
from dsh_a2a.store import admin_queries, outcomes, retention
from tests.store.support import ACCOUNT_IDS, add_accounts, first_release, insert, is_within, joined

HOUR_MS = DAY_MS // 24
PERIODS = (1, 5, 7, 24, 61, 168, 720, 2160)
STATE_NAMES = {3: "completed", 4: "failed", 5: "canceled", 7: "rejected"}


async def test_the_overview_has_exactly_the_tasks_of_its_period_however_far_the_counting_has_come(place, monkeypatch):
    """The tasks are in a store of the first release."""
    chance, now = random.Random(1), now_ms()
    monkeypatch.setattr(reports, "now_ms", lambda: now)
    ages = [hours * HOUR_MS + off for hours in PERIODS for off in (1, 0, -1, -70_000, -HOUR_MS // 2, -HOUR_MS + 1)]
    ages += [chance.randrange(8 * HOUR_MS) for _ in range(300)] + [chance.randrange(95 * DAY_MS) for _ in range(30)]
    tasks = [
        (chance.randint(1, 3), chance.choice([3, 3, 4, 5, 6, 7]), now - age, int(2 ** chance.uniform(0, 24)))
        for age in ages
    ]
    async with first_release(place) as old:
        await add_accounts(old)
        columns = "n, id, account, context, state, updated, created, seq, turn, origin, head"
        rows = [(n + 1, str(n), a, "c", s, at, at - ms, 0, 0, b"{}", b"{}") for n, (a, s, at, ms) in enumerate(tasks)]
        await insert(old, "tasks", columns, rows)
        await insert(old, "histories", "task, receipts, messages", [(n + 1, b"", b"{}") for n in range(len(rows))])

    async def check():
        for hours in PERIODS:
            agent, peer = chance.choice([("", ""), ("", ""), ("a", ""), ("", "x"), ("a", "y")])
            found = await reports.overview.function(SimpleNamespace(scans=db), hours, agent, peer)
            ended = [
                (timestamp(at - at % found.bucket_ms), STATE_NAMES[state], ms)
                for account, state, at, ms in tasks
                if state in STATE_NAMES and at >= now - hours * HOUR_MS and is_within(account, agent, peer)
            ]
            counts = {(each.at, name): getattr(each, name) for each in found.buckets for name in STATE_NAMES.values()}
            assert Counter(counts) == Counter((at, name) for at, name, _ in ended) and found.total.tasks == len(ended)
            median = sorted(ms for *_, ms in ended)[(len(ended) - 1) // 2]
            assert median / 1.21 <= found.total.p50_ms <= median * 1.21

    async with joined(place) as store:
        db = store.database.background
        await check()
        await store.write(ACCOUNT_IDS[1], retention.delete_tasks, now - HOUR_MS // 2)  # before any is counted
        await check()
        for ended_before in (now - 3 * DAY_MS, now - 4 * HOUR_MS + 7, now + 1):
            while tally := await outcomes.next_tally(db, ended_before, now):
                # As two replicas would.
                await asyncio.gather(*(store.write_global(outcomes.add, tally) for _ in range(2)))
            await check()

        await store.write(ACCOUNT_IDS[3], retention.delete_tasks, now)
        await check()
        await outcomes.expire_deleted(store, now)
        # What has been counted is not read again.
        await store.write_global(lambda batch: batch.db.run("DELETE FROM tasks WHERE updated > ?", now - HOUR_MS // 2))
        await check()
        while await store.write(ACCOUNT_IDS[3], outcomes.forget):
            pass
        tasks = [task for task in tasks if task[0] != 3]
        await check()
        await outcomes.expire_deleted(store, now + 93 * DAY_MS)
        assert not await db.all("SELECT n FROM deleted_tasks")


async def test_pages_hold_each_matching_context_once_and_in_order(store):
    chance = random.Random(2)
    rows = [(chance.randrange(40), chance.choice([1, 1, 1, 1, 2, 2, 3]), f"c{n}") for n in range(150)]
    await add_accounts(store)
    await insert(store, "contexts", "updated, account, id, owner, turns, tasks", [(*row, 0, 1, 1) for row in rows])
    for agent, peer, since, until in (("", "", 0, 99), ("a", "", 5, 30), ("", "x", 0, 20), ("b", "x", 0, 99)):
        scope, found = admin_queries.Scope(agent, peer, since, until), []
        expected = sorted(row for row in rows if since <= row[0] <= until and is_within(row[1], agent, peer))[::-1]
        while page := await admin_queries.contexts(store.database.background, scope, 7, found[-1] if found else None):
            assert len(page) == min(7, len(expected) - len(found))
            found += [(row.updated, row.account, row.id) for row in page]
        assert found == expected
