"""Commits and the transactions in them, on both databases; and what only several replicas can get wrong."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from dsh_a2a import fairness
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.lifecycle import CANCELED, COMPLETED, FAILED, INPUT_REQUIRED, SUBMITTED, WORKING
from dsh_a2a.store import accounts, reads, replicas, retention, runs, task_control
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.backends.postgres.connection import ManagedConnection
from dsh_a2a.store.database import Conflict, Unavailable
from dsh_a2a.store.writer import PEER_BYTES, PEER_JOBS, YIELDING_JOBS, Fenced
from tests.store.support import ALICE, admit, ending, joined


async def count(store, table):
    return (await store.reader.one(f"SELECT count(*) FROM {table}"))[0]


def reap(store):
    return store.write_global(replicas.reap, store.database.clock)


async def test_a_transaction_sees_what_those_before_it_in_the_same_commit_changed(store):
    first, again, behind = await asyncio.gather(
        *(admit(store, message_id=name, context_id="one") for name in ("a", "a", "b"))
    )
    assert (again.is_retry, again.record.id) == (True, first.record.id)
    assert (first.record.state, behind.record.state) == (WORKING, SUBMITTED)
    assert await count(store, "tasks") == 2


async def test_a_transaction_that_fails_or_refuses_spoils_no_other_in_its_commit(store):
    record = (await admit(store)).record
    await store.write(ALICE, runs.write, ending(record, COMPLETED), False)
    stale = ending(record, FAILED)
    stale.change.seq += 1
    before, conflict, refusal, after = await asyncio.gather(
        admit(store),
        store.write(ALICE, runs.write, stale, False),
        store.write(ALICE, task_control.cancel, "missing"),
        admit(store),
        return_exceptions=True,
    )
    assert isinstance(conflict, Conflict) and isinstance(refusal, A2AError)
    states = [await reads.state(store.reader, task.id) for task in (record, before.record, after.record)]
    assert states == [COMPLETED, WORKING, WORKING]
    assert await count(store, "events") == 1


async def commits_of(store, peers, work=None):
    """Submits a transaction for each of `peers` at once. Gives their positions in that list, commit by commit."""
    commits = {}

    async def note(batch, account, position):
        commits.setdefault(batch, []).append(position)
        if work:
            work(batch, position)

    await asyncio.gather(*(store.write(AccountId("default", peer), note, at) for at, peer in enumerate(peers)))
    return list(commits.values())


async def test_a_peers_large_writes_are_postponed_in_order_and_anothers_are_not(store):
    record = (await admit(store)).record

    def rewrite(batch, position):
        batch.db.update("histories", "SET messages = ? WHERE task = ?", b"%d" % position * PEER_BYTES, record.n)

    big = f"big-{record.id}"  # a peer that the other database's run made heavy would give way at once
    assert await commits_of(store, [big, big, big, "other"], rewrite) == [[0, 3], [1], [2]]
    assert (await store.reader.one("SELECT messages FROM histories"))[0][:1] == b"2"


async def test_a_backlog_of_small_writes_is_cut_short_only_for_another_peer(store, monkeypatch):
    backlog = ["many"] * 100
    assert await commits_of(store, backlog) == [list(range(100))]
    assert await commits_of(store, [*backlog, "one"]) == [[0, 100, *range(1, PEER_JOBS)], list(range(PEER_JOBS, 100))]

    monkeypatch.setattr(fairness, "ACTIVE_SECONDS", 60)
    monkeypatch.setattr(fairness, "LIGHT_RATE", 0)
    fairness.share_of("busy").charge(1)
    fairness.share_of("calm").charge(0)
    commits = await commits_of(store, ["busy"] * 3 * YIELDING_JOBS)
    assert [len(commit) for commit in commits] == [YIELDING_JOBS] * 3

    # The light peer's commit holds none of the busy peer's, which still has a place in every second one.
    commits = await commits_of(store, ["busy", *["calm"] * 3 * PEER_JOBS])
    assert [0 in commit for commit in commits] == [False, True, False]


async def test_a_write_whose_commit_was_not_acknowledged_is_applied_once(store):
    write, told = ending((await admit(store)).record, COMPLETED), []
    await store.write(ALICE, runs.write, write, False)
    store.on_change = told.append
    await store.write(ALICE, runs.write, write, True)
    assert told == [write.change]
    assert await count(store, "events") == 1
    counters = (await accounts.find(store.reader, ALICE)).counters
    assert counters.tasks[accounts.NUMBERS[COMPLETED]] == sum(counters.tasks) == 1


async def test_only_the_events_of_tasks_that_ended_long_enough_ago_are_foldable(store):
    first, unfinished, last = [(await admit(store)).record for _ in range(3)]
    for record, state in ((first, COMPLETED), (unfinished, WORKING), (last, FAILED)):
        await store.write(ALICE, runs.write, ending(record, state), False)
    assert await retention.with_spent_events(store.reader, first.created) == []
    assert await retention.with_spent_events(store.reader, last.created + 1) == [first.n, last.n]


async def test_a_follow_up_that_would_make_the_history_too_large_is_refused_and_changes_nothing(store):
    record = (await admit(store, text="x" * (16 << 20))).record
    await store.write(ALICE, runs.write, ending(record, INPUT_REQUIRED), False)
    with pytest.raises(A2AError, match="history would pass 32 MiB") as refusal:
        await admit(store, task_id=record.id, text="y" * (16 << 20))
    assert refusal.value.fault is Fault.REQUEST_TOO_LARGE
    resumed = (await admit(store, task_id=record.id)).record
    assert (resumed.state, len(resumed.messages.split(b"\n"))) == (SUBMITTED, 2)
    assert await count(store, "receipts") == 2


async def test_a_replica_without_a_lease_starts_nothing(store):
    store.epoch = 0
    admitted = await admit(store, context_id="one")
    assert (admitted.record.state, admitted.claimed_task) == (SUBMITTED, None)
    assert await store.write(ALICE, runs.claim, "one") is None


async def test_a_context_moves_only_once_its_owner_is_reaped_and_late_writes_are_refused(url):
    async with joined(url, lease_ms=-1) as old, joined(url) as new:
        running = (await admit(old, context_id="one")).record
        queued = (await admit(new, context_id="one")).record
        assert await runs.unattended(new.reader, new.epoch) == []
        assert await new.write(ALICE, runs.claim, "one") is None

        await reap(new)
        with pytest.raises(Fenced):
            await old.write(ALICE, runs.write, ending(running, COMPLETED), False)
        assert not await replicas.renew(old.reader, old.database.clock, 600_000, old.epoch)
        assert set(await runs.unattended(new.reader, new.epoch)) == {(ALICE, "one")}
        claim = await new.write(ALICE, runs.claim, "one")
        assert (claim.lost, claim.claimed_task.record.id) == (running.id, queued.id)
        assert await reads.state(new.reader, running.id) is FAILED


async def test_a_replica_is_not_reaped_in_the_middle_of_a_commit(url):
    async with joined(url, lease_ms=-1) as old, joined(url) as new:

        async def reaped_meanwhile(batch):
            assert await replicas.renew(old.reader, old.database.clock, -1, old.epoch)
            await reap(new)
            return await count(new, "replicas")

        assert await old.write_global(reaped_meanwhile) == 2
        await reap(new)
        assert await count(new, "replicas") == 1


async def stir(store, seed):
    """Does what an engine might, to a few contexts of a few accounts."""
    choices = random.Random(seed)
    for _ in range(25):
        account_id = AccountId("default", choices.choice("abc"))
        context_id = choices.choice(["", "", "名前", "two words"])
        admitted = await admit(store, account_id, message_id=str(choices.randrange(30)), context_id=context_id)
        if admitted.claimed_task:
            await store.write(account_id, runs.write, ending(admitted.record, COMPLETED, account_id), False)
        elif not admitted.is_retry and choices.random() < 0.7:
            assert (await store.write(account_id, task_control.cancel, admitted.record.id)).record.state is CANCELED
        if choices.random() < 0.1:
            await store.write_global(retention.delete_events, list(range(200)))
            await store.write(account_id, retention.delete_tasks, 2**62)
            await store.write(account_id, retention.delete_contexts, True)


async def check_counters(store):
    stored = await store.reader.all("SELECT account, state, context FROM tasks")
    assert stored
    for account in await accounts.every(store.reader):
        states = Counter(state for owner, state, _ in stored if owner == account.n)
        assert account.counters.tasks == [states[number] for number in range(len(accounts.STATES))]
    contexts = await store.reader.all("SELECT account, id, tasks FROM contexts WHERE tasks != 0")
    assert {(n, name): tasks for n, name, tasks in contexts} == Counter((n, name) for n, _, name in stored)
    assert await count(store, "histories") == await count(store, "receipts") == len(stored)


async def test_counters_match_the_rows_after_any_mix_of_transactions(store):
    await asyncio.gather(*(stir(store, seed) for seed in range(8)))
    await check_counters(store)


async def test_replicas_that_race_neither_deadlock_nor_miscount(url):
    async with joined(url) as a, joined(url) as b, joined(url) as c:
        await asyncio.gather(*(stir(store, seed) for seed, store in enumerate([a, b, c] * 4)))
        await check_counters(a)


async def test_transactions_in_one_commit_share_round_trips(url, monkeypatch):
    async with joined(url) as store:
        await admit(store)
        trips, writing = [], store.database.transaction().connection

        def wait(call, seconds=0):
            trips.append(call)
            return ManagedConnection.wait(writing, call, seconds)

        monkeypatch.setattr(writing, "wait", wait)
        admitted = await asyncio.gather(*(admit(store) for _ in range(32)))
        # Each message looks for its receipt, after the one before it has been written.
        assert len(trips) <= 2 * 32 + 9
        trips.clear()
        writes = [ending(each.record, COMPLETED) for each in admitted]
        for write, each in zip(writes, admitted, strict=True):
            write.memory = each.record.context_id, b"{}"
        await asyncio.gather(*(store.write(ALICE, runs.write, write, False) for write in writes))
        # Only a context's memory is written at once.
        assert len(trips) <= 32 + 8


async def test_a_task_whose_start_was_not_acknowledged_is_handed_out_once(url):
    async with joined(url) as store:
        transaction = store.database.transaction

        @asynccontextmanager
        async def unacknowledged():
            store.database.transaction = transaction
            async with transaction() as db:
                yield db
            raise Unavailable("the reply to the commit was lost")

        store.database.transaction = unacknowledged
        with pytest.raises(Unavailable):
            await admit(store, context_id="one")
        first, second = [await store.write(ALICE, runs.claim, "one") for _ in range(2)]
        assert (first.lost, first.claimed_task.record.state) == ("", WORKING)
        assert (second.lost, second.claimed_task) == (first.claimed_task.record.id, None)
