"""Daily token budgets. A charge counts from the moment it is made, even while the store cannot take it."""

import asyncio
from collections import Counter
from functools import partial

from dsh_a2a.config.reload import Config
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.time_and_ids import now_ms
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
        self._unsaved: dict[AccountId, tuple[int, int]] = {}
        self._committing: Counter[AccountId] = Counter()  # charges on their way to the store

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
        # Read first: whatever `retry` takes from here later is queued behind the query.
        unsaved = sum(self._unsaved.get(account_id, ()))
        if unsaved or self._committing[account_id]:
            spent, now = await self._store.write_global(usage.spent_today, account_id)
            return spent + unsaved, now
        now = now_ms()
        return await usage.spent(self._store.reader, account_id, now), now

    async def charge(self, agent: str, peer: str, input_tokens: int, output_tokens: int) -> None:
        account_id, charged = AccountId(agent, peer), asyncio.get_running_loop().create_future()

        def done(error: Exception | None) -> None:
            self._committing[account_id] -= 1
            if isinstance(error, Unavailable):
                earlier, error = self._unsaved.get(account_id, (0, 0)), None
                self._unsaved[account_id] = earlier[0] + input_tokens, earlier[1] + output_tokens
            resolve(charged, error)

        self._committing[account_id] += 1
        self._store.submit(account_id, usage.charge, (input_tokens, output_tokens), done)
        await charged

    async def retry(self) -> None:
        for account_id in list(self._unsaved):
            await self.charge(*account_id, *self._unsaved.pop(account_id))
