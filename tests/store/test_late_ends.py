"""Tasks that end behind the background jobs, as after a clock has been set back."""

from contextlib import contextmanager
from unittest import mock

import pytest

from dsh_a2a.protocol.lifecycle import COMPLETED, FAILED
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import events, outcomes, progress, runs, stored_bytes, writer
from dsh_a2a.store.admin_queries import LATEST, Scope
from dsh_a2a.store.search import index
from tests.store.support import ALICE, UNLIMITED, admit, ending
from tests.store.test_search import found, index_up_to

HOUR_MS = DAY_MS // 24


@contextmanager
def clock_at(now):
    with mock.patch.object(writer, "now_ms", lambda: now):
        yield


async def by_its_run(store, text="hello"):
    record = (await admit(store, text=text)).record
    await store.write(ALICE, runs.write, ending(record, COMPLETED), False)
    return record.id


async def by_another(store):
    record = (await admit(store)).record
    await store.write(ALICE, events.move, record, FAILED)
    return record.id


async def by_admission(store):
    with mock.patch("tests.store.support.UNLIMITED", type(UNLIMITED)(max_context_turns=1)):
        first = (await admit(store, text="first")).record
        return (await admit(store, context_id=first.context_id)).record.id


async def catch_up(store, now):
    with clock_at(now):
        await index_up_to(store, now)
        while tally := await outcomes.next_tally(store.database.background, now, now):
            await store.write_global(outcomes.add, tally)


async def counted(store, since, now):
    buckets = await outcomes.report(store.database.background, Scope(since=since), HOUR_MS // 2, now)
    return outcomes.Summary(buckets.total()).tasks


@pytest.mark.thorough("postgres")
@pytest.mark.parametrize(
    ("end", "ahead"), [(by_its_run, 60_000), (by_another, 8 * HOUR_MS), (by_admission, 365 * DAY_MS)]
)
async def test_a_task_is_counted_and_found_once_after_the_clock_is_set_back(store, end, ahead):
    now = now_ms()
    since = now - now % HOUR_MS - 23 * HOUR_MS + 60_000  # a minute's slot has the first task
    ids = []
    for at in (since, now + ahead):
        with clock_at(at):
            ids.append(await by_its_run(store, "hello " + "".join(map(chr, range(0x4E00, 0x4E40)))))
        await catch_up(store, at + 1)
    ids.insert(1, await end(store))
    charged = await stored_bytes.by_account(store.reader)
    for later in (now, now_ms() + 1, now + ahead + 1):
        assert await found(store, "hello", limit=1) == ids[::-1]
        assert await counted(store, since, now) == 3
        await catch_up(store, later)
    assert await found(store, "hello", limit=1) == ids[::-1]
    assert await store.reader.all("SELECT position FROM search_tasks ORDER BY updated") == await store.reader.all(
        "SELECT position FROM search_tasks ORDER BY position"
    )
    assert (await progress.of(store.reader, "search")).updated == now + ahead
    assert await stored_bytes.by_account(store.reader) == charged


async def test_a_late_end_voids_what_the_jobs_have_read_without_it(store):
    now, db = now_ms(), store.database.background
    with clock_at(now - 50_000):
        first = await by_its_run(store)
    tally, update = await outcomes.next_tally(db, now, now), await index.next_update(db, LATEST)
    with clock_at(now - 60_000):
        late = await by_its_run(store)
    await store.write_global(outcomes.add, tally)
    await index.add(store, update)
    assert await found(store, "hello") == [first, late] and await counted(store, now - HOUR_MS, now) == 2

    await catch_up(store, now - 30_000)
    before = await progress.of(db, "search")
    await by_its_run(store)
    assert await progress.of(db, "search") == before  # an end that is on time costs the jobs nothing
