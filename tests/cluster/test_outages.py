"""The lease and the token budget on a real store, while it is away or behind."""

import asyncio
import random
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from dsh_a2a.config.settings import AgentSettings, BudgetSettings, Settings
from dsh_a2a.cost import Tokens
from dsh_a2a.engine import budget, lease
from dsh_a2a.engine.budget import TokenBudget
from dsh_a2a.engine.lease import LEASE_MS, PATIENCE_SECONDS, RENEW_SECONDS, Lease
from dsh_a2a.store import replicas
from dsh_a2a.store.database import Unavailable
from tests.store.support import ALICE, joined
from tests.support.postgres import fresh_database, outage
from tests.support.server import eventually


@pytest.fixture
def url():
    return fresh_database()


@pytest.fixture
async def store(url):
    async with joined(url) as store:
        yield store


@asynccontextmanager
async def backlog(store):
    """Meanwhile, no write gets its turn."""
    entered, cleared = asyncio.Event(), asyncio.Event()

    async def wait(batch):
        entered.set()
        while not cleared.is_set():
            await batch.db.one("SELECT pg_sleep(0.02)")

    waiting = store.write_global(wait)
    await entered.wait()
    try:
        yield
    finally:
        cleared.set()
        await waiting


@asynccontextmanager
async def leased(store, monkeypatch):
    """Gives the lease, and an event that is set when it stops the runtimes."""
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.05)
    halted = asyncio.Event()

    async def halt():
        halted.set()

    subscribers, runtimes = SimpleNamespace(loop=asyncio.get_running_loop()), SimpleNamespace(halt=halt)
    scheduler = SimpleNamespace(drivers={}, sweeping=SimpleNamespace(poke=lambda: None))
    held = Lease(SimpleNamespace(store=store, subscribers=subscribers, executors=runtimes), scheduler)
    await held.join()
    held.renewing.start()
    try:
        yield held, halted
    finally:
        await held.renewing.close()


async def expiry(store, epoch):
    return (await store.reader.one("SELECT expires FROM replicas WHERE epoch = ?", epoch))[0]


def test_runtimes_stop_before_a_lease_ends_and_its_end_is_noticed_within_15_seconds():
    assert PATIENCE_SECONDS + RENEW_SECONDS < LEASE_MS / 1000 < 15 - RENEW_SECONDS


async def test_a_backlog_of_writes_does_not_cost_the_lease(store, monkeypatch):
    async with leased(store, monkeypatch) as (_, halted), backlog(store):
        first = await expiry(store, store.epoch)

        async def is_renewed():
            return await expiry(store, store.epoch) > first

        await eventually(is_renewed)
        assert not halted.is_set()


async def test_a_renewal_goes_ahead_of_the_reads_that_wait(store):
    reads = [asyncio.create_task(store.reader.one("SELECT pg_sleep(0.05)")) for _ in range(300)]
    await asyncio.sleep(0)
    assert await replicas.renew(store.reader, store.database.clock, 600_000, store.epoch)
    assert sum(read.cancel() for read in reads) > 3
    await asyncio.wait(reads)


@pytest.mark.parametrize("trouble", ["refused", "unanswered"])
async def test_a_replica_that_cannot_renew_stops_while_its_lease_lasts(store, url, monkeypatch, trouble):
    monkeypatch.setattr(lease, "LEASE_MS", 600_000)
    monkeypatch.setattr(lease, "PATIENCE_SECONDS", 1)
    async with joined(url) as other, leased(store, monkeypatch) as (held, halted):
        first = store.epoch
        if trouble == "refused":
            with outage(url):
                await eventually(lambda: halted.is_set() and not held.is_held)
        else:
            async with other.database.transaction() as db:
                await db.all("SELECT 1 FROM replicas FOR UPDATE")
                await eventually(lambda: halted.is_set() or stay_awake(db))
        await eventually(lambda: held.is_held and store.epoch > first)


async def stay_awake(db):
    await db.one("SELECT 1")


def budget_of(store, budget):
    settings = Settings(agents={ALICE.agent: AgentSettings(budget=BudgetSettings(tokens_per_peer_per_day=budget))})
    return TokenBudget(SimpleNamespace(current=lambda: SimpleNamespace(settings=settings)), store)


async def test_a_budget_check_waits_out_an_outage_and_counts_what_was_spent_in_it(store, url, monkeypatch):
    monkeypatch.setattr(budget, "OUTAGE_SECONDS", 60)
    tokens = budget_of(store, 10)
    with outage(url):
        await eventually(lambda: has_failed(store))
        await tokens.charge(*ALICE, "m", Tokens(4, 6), None)
        checks = asyncio.gather(tokens.refusal(*ALICE), tokens.refusal(ALICE.agent, "bob"))
        assert not (await asyncio.wait([checks], timeout=0.3))[0]
    spent, unspent = await checks
    assert "10 tokens a day is spent" in spent and unspent is None
    for _ in range(2):
        await tokens.retry()
    assert tuple(await store.reader.one("SELECT input_tokens, output_tokens FROM usage")) == (4, 6)


async def has_failed(store):
    await asyncio.gather(store.flush(), return_exceptions=True)
    return store.failure


async def test_a_budget_that_cannot_be_read_for_long_counts_as_spent(store, url, monkeypatch):
    monkeypatch.setattr(budget, "OUTAGE_SECONDS", 0.1)
    with outage(url):
        await eventually(lambda: has_failed(store))
        assert "unavailable" in await budget_of(store, 10).refusal(*ALICE)
        assert await budget_of(store, 0).refusal(*ALICE) is None


async def test_a_charge_counts_while_it_is_on_its_way(store):
    tokens = budget_of(store, 10)
    async with backlog(store):
        both = asyncio.gather(tokens.charge(*ALICE, "m", Tokens(4, 6), None), tokens.refusal(*ALICE))
        await asyncio.wait([both], timeout=0.1)
    assert "is spent" in (await both)[1]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_charge_counts_once_whichever_commits_fail_or_get_no_reply(tmp_path, database):
    async with joined(fresh_database() if database == "postgres" else tmp_path / "store.db") as store:
        choices, transaction, faults, total = random.Random(5), store.database.transaction, [], 0

        @asynccontextmanager
        async def unreliable():
            fault = faults.pop() if faults else None
            async with transaction() as db:
                yield db
                if fault == "fails":
                    raise Unavailable("the commit failed")
            if fault == "no reply":
                raise Unavailable("the reply to the commit was lost")

        store.database.transaction = unreliable
        settings = Settings(agents={})
        config = SimpleNamespace(current=lambda: SimpleNamespace(settings=settings))
        tokens = TokenBudget(config, store)
        for _ in range(30):
            faults.append(choices.choice(["fails", "no reply", None]))
            counts = [choices.randint(1, 99) for _ in range(choices.randint(1, 3))]
            await asyncio.gather(*(tokens.charge(*ALICE, "m", Tokens(count), None) for count in counts), tokens.retry())
            total += sum(counts)
            for limit in (total, total + 1):
                settings.agents[ALICE.agent] = AgentSettings(budget=BudgetSettings(tokens_per_peer_per_day=limit))
                assert bool(await tokens.refusal(*ALICE)) == (limit == total)
        await tokens.retry()
        assert tuple(await store.reader.one("SELECT input_tokens FROM usage")) == (total,)
