"""Token accounts. A charge counts from the moment it is made, even while the store cannot take it."""

import asyncio

from ..config.live import Config
from ..protocol.errors import A2AError
from ..protocol.stamps import now_ms
from ..store import usage
from ..store.accounts import Party
from ..store.database import Unavailable
from ..store.writer import Store

OUTAGE_MS = 8000  # a budget that cannot be read for this long counts as spent


class TokenLedger:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._unsaved: dict[Party, tuple[int, int]] = {}

    async def refusal(self, agent: str, peer: str) -> str | None:
        settings, party = self._config.current().settings.agents.get(agent), Party(agent, peer)
        if not (settings and (budget := settings.budget.tokens_per_peer_per_day)):
            return None
        give_up = now_ms() + OUTAGE_MS
        while True:
            try:
                await usage.check_budget(self._store.reader, party, budget, now_ms(), sum(self._unsaved.get(party, ())))
                return None
            except A2AError as error:
                if not isinstance(error, Unavailable) or now_ms() > give_up:
                    return error.message
            await asyncio.sleep(0.25)

    async def charge(self, agent: str, peer: str, input_tokens: int, output_tokens: int) -> None:
        party = Party(agent, peer)
        try:
            await self._store.write(party, usage.charge, input_tokens, output_tokens)
        except Unavailable:
            earlier = self._unsaved.get(party, (0, 0))
            self._unsaved[party] = earlier[0] + input_tokens, earlier[1] + output_tokens

    async def retry(self) -> None:
        for party in list(self._unsaved):
            await self.charge(*party, *self._unsaved.pop(party))
