"""Who is calling, as a binding established it. Nothing in a request's body can change any of it."""

import math
from collections.abc import Callable

from msgspec import Struct

from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.store.accounts import AccountId


class Caller(Struct, eq=False):
    account_id: AccountId
    snapshot: Snapshot  # the settings under which the credential was checked
    endpoint: str  # the agent's URL, as this caller reaches it
    is_known: Callable[[Snapshot], bool]  # whether the credential still identifies this peer under newer settings
    version: str = ""  # the A2A-Version header, and so on
    extensions: str = ""
    traceparent: str = ""
    tracestate: str = ""
    expires: float = math.inf  # when the credential does, in seconds since 1970
    held_bytes: int = 0

    @property
    def settings(self) -> AgentSettings:
        return self.snapshot.settings.agents[self.account_id.agent]

    @property
    def anonymous(self) -> bool:
        return self.account_id.peer == ANONYMOUS

    def active_extensions(self) -> list[str]:
        """Those that the agent declares and the caller asked for."""
        if not self.extensions:
            return []
        asked = {uri.strip() for uri in self.extensions.split(",")}
        return [extension.uri for extension in self.settings.card.extensions if extension.uri in asked]
