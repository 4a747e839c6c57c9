"""Who may use an agent, and when the config's word on that is sure enough to act on.

A request is refused as soon as `is_trusted` says no. What cannot be undone, such as cancelling work, also waits until
the config has settled and is not in doubt.
"""

import time
from collections.abc import Iterator

from .reload import Config
from .settings import ANONYMOUS, AgentSettings, PeerSettings, Settings
from .snapshot import Snapshot

OPERATOR = "-operator-"  # the peer of the panel's console
SETTLE_SECONDS = 3


def is_trusted(snapshot: Snapshot, account_id: tuple[str, str]) -> bool:
    """`account_id` is an agent's name and a peer's. Whether the agent is enabled is a separate question."""
    name, peer = account_id
    agent = snapshot.settings.agents.get(name)
    return agent is not None and _may_use(snapshot.settings, agent, peer)


def trusted_peers(settings: Settings, agent: AgentSettings) -> dict[str, PeerSettings]:
    """The configured peers that may use the agent."""
    return {name: peer for name, peer in settings.peers.items() if _may_use(settings, agent, name)}


def lost_accounts(before: Settings, after: Settings) -> Iterator[tuple[str, str]]:
    """The accounts that only `before` trusts. Only an agent whose own grants have changed is tried with every peer."""
    shut_out = [name for name, peer in before.peers.items() if peer.enabled and not _is_enabled(after, name)]
    for name, old in before.agents.items():
        new = after.agents.get(name)
        is_alike = new is not None and (new.trusted_peers, new.anonymous) == (old.trusted_peers, old.anonymous)
        for peer in shut_out if is_alike else (*before.peers, ANONYMOUS, OPERATOR):
            if _may_use(before, old, peer) and not (new is not None and _may_use(after, new, peer)):
                yield name, peer


def _may_use(settings: Settings, agent: AgentSettings, peer: str) -> bool:
    return peer == OPERATOR or (_is_enabled(settings, peer) and agent.trusts(peer))


def _is_enabled(settings: Settings, peer: str) -> bool:
    configured = settings.peers.get(peer)
    return configured.enabled if configured else peer in (ANONYMOUS, OPERATOR)


def is_in_doubt(config: Config, account_id: tuple[str, str]) -> bool:
    """Whether a mistake in the config may be behind what it says of this account. No work is given up on its word."""
    agent, peer = account_id
    # A peer that is disabled or gone is shut out whatever its agent's entry was meant to say.
    return config.error is not None or (agent in config.agent_errors and _is_enabled(config.latest.settings, peer))


class Settling:
    """Whether the config has stood still, and is not refused.

    An editor that writes in place leaves the file cut short for a moment, and what is left can be a valid config. If
    the finished file is then refused, that part stays in force.
    """

    def __init__(self, config: Config) -> None:
        """The config as it is now counts as settled."""
        self._config = config
        self._snapshot = config.current()
        self._settles_at = 0.0

    def restart(self) -> None:
        self._settles_at = time.monotonic() + SETTLE_SECONDS

    def has_settled(self) -> bool:
        """The wait starts when a call first finds a change."""
        if (snapshot := self._config.current()) is not self._snapshot or self._config.error:
            self._snapshot = snapshot
            self.restart()
        return time.monotonic() >= self._settles_at
