"""Turns a credential into a `Caller`. Identity comes from the credential alone."""

import math
from collections.abc import Mapping

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import ANONYMOUS
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.config.trust import is_trusted
from dsh_a2a.engine.access import agent_not_found
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.refusal_log import DetailedRefusal
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.store import accounts
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.writer import Store

from .jwt import Identity, Issuers

CHALLENGE = 'Bearer realm="a2a"'
MAX_HEADER_BYTES = 32 << 10  # a JWT that lists 200 groups, as Microsoft Entra's may, has about 12 KB

_NOBODY: Identity = ANONYMOUS, lambda newer: True, math.inf


class Authenticator:
    def __init__(self, home: Home) -> None:
        self._issuers = Issuers(home)

    async def identify(self, snapshot: Snapshot, authorization: str | None) -> Identity:
        """A wrong credential is never taken for none."""
        if authorization is None:
            return _NOBODY
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise no_credential()
        token = token.strip()
        if peer := snapshot.peer_for_token(token):
            return peer, lambda newer: newer.peer_for_token(token) == peer, math.inf
        try:
            if identity := await self._issuers.identify(snapshot.settings, token):
                return identity
            error = A2AError(Fault.UNAUTHENTICATED, "The token is not valid. Ask the operator for a new one.")
        except A2AError as refusal:
            error = refusal
        peer = snapshot.disabled_peer_for_token(token) or await self._issuers.disabled_peer(snapshot.settings, token)
        if peer and error.fault is Fault.UNAUTHENTICATED:
            raise DetailedRefusal(error.fault, error.message, peer=peer, disabled=True)
        raise error

    async def close(self) -> None:
        await self._issuers.close()


def no_credential() -> A2AError:
    return A2AError(Fault.UNAUTHENTICATED, "Send your token in the header `Authorization: Bearer <token>`.")


def is_served(snapshot: Snapshot, agent: str) -> bool:
    return (settings := snapshot.settings.agents.get(agent)) is not None and settings.enabled


async def check_has_tasks(store: Store, snapshot: Snapshot, account_id: AccountId) -> None:
    """For an agent that is not served. A disabled one exists only for those whom it trusts and who have tasks there."""
    account = await accounts.find(store.reader, account_id) if is_trusted(snapshot, account_id) else None
    if not (account and any(account.counters.tasks)):
        raise agent_not_found()


def caller_of(identity: Identity, snapshot: Snapshot, agent: str, endpoint: str, headers: Mapping[str, str]) -> Caller:
    """The agent must exist, and `headers` must find its keys in lower case."""
    if identity is _NOBODY and not snapshot.settings.agents[agent].anonymous:
        raise no_credential()
    return Caller(
        AccountId(agent, identity[0]),
        snapshot,
        endpoint,
        identity[1],
        headers.get("a2a-version", ""),
        headers.get("a2a-extensions", ""),
        headers.get("traceparent", ""),
        headers.get("tracestate", ""),
        identity[2],
    )
