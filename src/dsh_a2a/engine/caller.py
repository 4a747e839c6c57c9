"""Who is calling, as a binding established it. Nothing in a request's body can change any of it."""

import math
from collections.abc import Callable, Iterator

from msgspec import Struct

from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import ANONYMOUS, AgentSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.store.accounts import AccountId

OPERATOR = "-operator-"  # the peer of the panel's console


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


def is_trusted(snapshot: Snapshot, account_id: AccountId) -> bool:
    settings = snapshot.settings
    if not (agent := settings.agents.get(account_id.agent)):
        return False
    if peer := settings.peers.get(account_id.peer):
        return peer.enabled and agent.trusts(account_id.peer)
    return account_id.peer == OPERATOR or (account_id.peer == ANONYMOUS and agent.anonymous)


def trusted_parties(snapshot: Snapshot) -> Iterator[AccountId]:
    peers = (*snapshot.settings.peers, ANONYMOUS, OPERATOR)
    account_ids = (AccountId(agent, peer) for agent in snapshot.settings.agents for peer in peers)
    return (account_id for account_id in account_ids if is_trusted(snapshot, account_id))


def is_in_doubt(config: Config, account_id: AccountId) -> bool:
    """Whether a mistake in the config may be behind what it says of this party. No work is given up on its word."""
    if config.error is not None:
        return True
    peer = config.latest.settings.peers.get(account_id.peer)
    is_shut_out = not peer.enabled if peer else account_id.peer not in (ANONYMOUS, OPERATOR)  # whatever its agent says
    return not is_shut_out and account_id.agent in config.agent_errors
