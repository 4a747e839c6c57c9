"""Budgets of tokens and money. A charge counts once, from the moment it is made, even while the store is away."""

import asyncio
import itertools
import secrets
from contextlib import suppress
from functools import partial

from msgspec import Struct

from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import PeerBudgetSettings, Settings
from dsh_a2a.cost import Tokens, amount_of, text_of
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.time_and_ids import DAY_MS, days_of_month, now_ms, timestamp
from dsh_a2a.store import audit, usage
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.retry import until_available
from dsh_a2a.store.writer import Store, resolve

from .refusal_log import DetailedRefusal

OUTAGE_SECONDS = 8  # a budget that cannot be read for this long counts as spent

_NO_PRICE = Phrase(
    "cause.noPrice",
    "You have a monthly budget, and this agent's model has no price to count against it. "
    "Ask the operator to add the model to `prices`.",
)


class Budgets(Struct):
    """Those that one peer has with one agent."""

    tokens_with_agent: int
    peer: PeerBudgetSettings
    has_price: bool  # the model does

    def check(self, spent: usage.Spending) -> None:
        """Of several that are spent, it names the one that lasts longest."""
        today = spent.now // DAY_MS
        if self.peer.cost_per_month:
            if not self.has_price:
                raise A2AError(Fault.AGENT_MISCONFIGURED, _NO_PRICE)
            if spent.cost >= (limit := amount_of(self.peer.cost_per_month)):
                words = Phrase("cause.budget.month", "{limit} a month for all agents", limit=text_of(limit))
                resets_on = days_of_month(today).stop
                raise _spent(words, resets_on, spent.now, budget="costPerMonth", limit=self.peer.cost_per_month)
        if 0 < (limit := self.peer.tokens_per_day) <= spent.tokens:
            words = Phrase("cause.budget.day", "{limit} tokens a day for all agents", limit=limit)
            raise _spent(words, today + 1, spent.now, budget="tokensPerDay", limit=limit)
        if 0 < (limit := self.tokens_with_agent) <= spent.tokens_with_agent:
            words = Phrase("cause.budget.agent", "{limit} tokens a day", limit=limit)
            raise _spent(words, today + 1, spent.now, budget="tokensPerPeerPerDay", limit=limit)


def _spent(words: str, resets_on: int, now: int, *, budget: str, limit: float) -> A2AError:
    reset = resets_on * DAY_MS
    message = Phrase(
        "cause.budget", "Your budget of {budget} is spent. It resets at {time}.", budget=words, time=timestamp(reset)
    )
    wait = (reset - now) // 1000 + 1
    return DetailedRefusal(Fault.BUDGET_EXCEEDED, message, retry_after=wait, budget=budget, limit=limit)


def budgets_of(settings: Settings, account_id: AccountId, model: str | None = None) -> Budgets | None:
    """None if there are none. `model` is that of a running task, which may no longer be its agent's."""
    agent, peer = settings.agents.get(account_id.agent), settings.peers.get(account_id.peer)
    with_agent = agent.budget.tokens_per_peer_per_day if agent else 0
    if peer and peer.budget.is_set and (model := model or (agent.model if agent and agent.uses_dsh else None)):
        return Budgets(with_agent, peer.budget, model in settings.prices)
    return Budgets(with_agent, PeerBudgetSettings(), False) if with_agent else None


class TokenBudget:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._sender = secrets.randbits(63)
        self._numbers = itertools.count(1)
        self._unconfirmed: dict[AccountId, tuple[usage.Charge, ...]] = {}  # the store may or may not have them

    def applies(self, agent: str, peer: str, model: str) -> bool:
        return budgets_of(self._config.current().settings, AccountId(agent, peer), model) is not None

    async def refusal(self, agent: str, peer: str, model: str | None = None) -> str | None:
        error = await self._error(AccountId(agent, peer), model)
        return error.message if error else None

    async def reason_to_stop(self, agent: str, peer: str, task_id: str) -> str | None:
        if isinstance(error := await self._error(AccountId(agent, peer), None), DetailedRefusal):
            entry = audit.Entry(now_ms(), peer, "budget.stop", {"task": task_id, "agent": agent, **error.facts})
            with suppress(Unavailable):
                await self._store.write_global(audit.save_refusals, [audit.Refusal(entry)])
        return error.message if error else None

    async def _error(self, account_id: AccountId, model: str | None) -> A2AError | None:
        if not (budgets := budgets_of(self._config.current().settings, account_id, model)):
            return None

        loop = asyncio.get_running_loop()
        deadline = loop.time() + OUTAGE_SECONDS
        try:
            budgets.check(await until_available(partial(self._spending, account_id), lambda: loop.time() > deadline))
        except A2AError as error:
            return error
        return None

    async def _spending(self, account_id: AccountId) -> usage.Spending:
        if charges := {agent: each for (agent, peer), each in self._unconfirmed.items() if peer == account_id.peer}:
            return await self._store.write_global(usage.spending_with, account_id, self._sender, charges)
        return await usage.spending(self._store.reader, account_id, now_ms())

    async def charge(self, agent: str, peer: str, model: str, tokens: Tokens, cost: int | None) -> None:
        account_id = AccountId(agent, peer)
        charge = usage.Charge(next(self._numbers), now_ms() // DAY_MS, model, tokens, cost)
        self._unconfirmed[account_id] = (*self._unconfirmed.get(account_id, ()), charge)
        await self._save(account_id)

    async def retry(self) -> None:
        await asyncio.gather(*[self._save(account_id) for account_id in self._unconfirmed])

    def _save(self, account_id: AccountId) -> asyncio.Future[None]:
        charges, saved = self._unconfirmed[account_id], asyncio.get_running_loop().create_future()
        newest = charges[-1].number

        def done(error: Exception | None) -> None:
            if isinstance(error, Unavailable):
                return resolve(saved, None)
            if later := tuple(each for each in self._unconfirmed.pop(account_id, ()) if each.number > newest):
                self._unconfirmed[account_id] = later
            resolve(saved, error)

        self._store.submit(account_id, usage.charge, (self._sender, charges), done)
        return saved
