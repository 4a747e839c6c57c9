"""Daily token budgets. A charge counts once, from the moment it is made, even while the store cannot take it."""

import asyncio
import itertools
import secrets
from functools import partial

from dsh_a2a.config.reload import Config
from dsh_a2a.cost import Tokens
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import usage
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.retry import until_available
from dsh_a2a.store.writer import Store, resolve

from .admission_policy import check_budget

OUTAGE_SECONDS = 8  # a budget that cannot be read for this long counts as spent


class TokenBudget:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._sender = secrets.randbits(63)
        self._numbers = itertools.count(1)
        self._unconfirmed: dict[AccountId, tuple[usage.Charge, ...]] = {}  # the store may or may not have them

    async def refusal(self, agent: str, peer: str) -> str | None:
        settings, account_id = self._config.current().settings.agents.get(agent), AccountId(agent, peer)
        if not (settings and (budget := settings.budget.tokens_per_peer_per_day)):
            return None

        loop = asyncio.get_running_loop()
        deadline = loop.time() + OUTAGE_SECONDS
        try:
            spent, now = await until_available(partial(self._spent, account_id), lambda: loop.time() > deadline)
            check_budget(budget, spent, now)
        except A2AError as error:
            return error.message
        return None

    async def _spent(self, account_id: AccountId) -> tuple[int, int]:
        """The day's tokens, and the time that fixed the day."""
        if charges := self._unconfirmed.get(account_id):
            return await self._store.write(account_id, usage.spent_today, self._sender, charges)
        now = now_ms()
        return await usage.spent(self._store.reader, account_id, now), now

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
