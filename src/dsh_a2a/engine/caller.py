"""Who is calling, as a binding established it. Nothing in a request's body can change any of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.store.accounts import AccountId


@dataclass(slots=True, eq=False)
class Caller:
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
    settings: AgentSettings = field(init=False)
    anonymous: bool = field(init=False)

    def __post_init__(self) -> None:
        self.settings = self.snapshot.settings.agents[self.account_id.agent]
        self.anonymous = self.account_id.peer == ANONYMOUS

    def active_extensions(self) -> list[str]:
        """Those that the agent declares and the caller asked for."""
        if not self.extensions:
            return []
        asked = {uri.strip() for uri in self.extensions.split(",")}
        return [extension.uri for extension in self.settings.card.extensions if extension.uri in asked]
