"""The lease and the token budget on a real store, while it is away or behind."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from dsh_a2a.config.settings import (
    AgentSettings,
    BudgetSettings,
    PeerBudgetSettings,
    PeerSettings,
    PriceSettings,
    Settings,
)
from dsh_a2a.cost import Tokens, amount_of
from dsh_a2a.engine import budget, lease
from dsh_a2a.engine.budget import TokenBudget
from dsh_a2a.engine.lease import LEASE_MS, PATIENCE_SECONDS, RENEW_SECONDS, Lease
from dsh_a2a.protocol.time_and_ids import DAY_MS, days_of_month, now_ms, timestamp
from dsh_a2a.store import replicas, usage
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
        checks = asyncio.gather(tokens.refusal(*ALICE, "m"), tokens.refusal(ALICE.agent, "bob", "m"))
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
        assert "unavailable" in await budget_of(store, 10).refusal(*ALICE, "m")
        assert await budget_of(store, 0).refusal(*ALICE, "m") is None


async def test_a_charge_counts_while_it_is_on_its_way(store):
    tokens = budget_of(store, 10)
    async with backlog(store):
        both = asyncio.gather(tokens.charge(*ALICE, "m", Tokens(4, 6), None), tokens.refusal(*ALICE, "m"))
        await asyncio.wait([both], timeout=0.1)
    assert "is spent" in (await both)[1]


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_charge_counts_once_whichever_commits_fail_or_get_no_reply(tmp_path, database):
    async with joined(fresh_database() if database == "postgres" else tmp_path / "store.db") as store:
        choices, transaction, faults, spent = random.Random(5), store.database.transaction, [], Counter(a=1)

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
        settings = Settings(prices={"m": PriceSettings(input=0, output=0)})
        config = SimpleNamespace(current=lambda: SimpleNamespace(settings=settings))
        tokens = TokenBudget(config, store)
        await tokens.charge("a", "alice", "m", Tokens(1), amount_of(1))
        for _ in range(20):
            faults.append(choices.choice(["fails", "no reply", None]))
            calls = [(choices.choice("ab"), choices.randint(1, 99)) for _ in range(choices.randint(1, 3))]
            charges = [tokens.charge(agent, "alice", "m", Tokens(count), amount_of(count)) for agent, count in calls]
            await asyncio.gather(*charges, tokens.retry())
            for agent, count in calls:
                spent[agent] += count
            for room in (0, 1):
                for with_agent, own in (
                    (spent["a"] + room, PeerBudgetSettings()),
                    (0, PeerBudgetSettings(tokens_per_day=spent.total() + room)),
                    (0, PeerBudgetSettings(cost_per_month=spent.total() + room)),
                ):
                    settings.agents["a"] = AgentSettings(budget=BudgetSettings(tokens_per_peer_per_day=with_agent))
                    settings.peers["alice"] = PeerSettings(budget=own)
                    assert bool(await tokens.refusal("a", "alice", "m")) == (not room)
        await tokens.retry()
        assert dict(map(tuple, await store.reader.all("SELECT agent, input_tokens FROM usage"))) == spent


async def test_a_peers_budget_counts_every_replica_and_agent_and_only_its_own_period(store, url):
    peers = {"alice": PeerSettings(budget=PeerBudgetSettings(tokens_per_day=10, cost_per_month=0.3))}
    settings = Settings(peers=peers, prices={"m": PriceSettings(input=0, output=0)})
    config, today = SimpleNamespace(current=lambda: SimpleNamespace(settings=settings)), now_ms() // DAY_MS
    last_month = days_of_month(today).start - 1
    await store.write(ALICE, usage.charge, 1, [usage.Charge(1, last_month, "m", Tokens(99), amount_of(99))])
    async with joined(url) as other:
        here, there = TokenBudget(config, store), TokenBudget(config, other)
        await there.charge("a", "bob", "m", Tokens(99), amount_of(99))
        await there.charge("a", "alice", "m", Tokens(9), amount_of(0.1))
        assert await here.refusal("b", "alice", "m") is None
        assert "has no price" in await here.refusal("b", "alice", "another")
        await here.charge("b", "alice", "m", Tokens(1), amount_of(0.1))
        assert "10 tokens a day for all agents is spent" in await there.refusal("c", "alice", "m")
        await there.charge("c", "alice", "m", Tokens(), amount_of(0.1))
        resets = timestamp(days_of_month(today).stop * DAY_MS)
        assert f"0.3 a month for all agents is spent. It resets at {resets}" in await here.refusal("a", "alice", "m")
        assert await here.refusal("a", "bob", "another") is None
