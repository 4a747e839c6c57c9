"""Turns a credential into a `Caller`. Identity comes from the credential alone."""

from collections.abc import Mapping

from ..config.settings import ANONYMOUS
from ..config.snapshot import Snapshot
from ..engine.caller import Caller
from ..engine.gate import agent_not_found
from ..protocol.errors import A2AError, Fault
from ..store.accounts import Party

CHALLENGE = 'Bearer realm="a2a"'


def check_served(snapshot: Snapshot, agent: str) -> None:
    if not ((settings := snapshot.settings.agents.get(agent)) and settings.enabled):
        raise agent_not_found()


class Authenticator:
    async def caller(self, snapshot: Snapshot, agent: str, endpoint: str, headers: Mapping[str, str]) -> Caller:
        """`headers` must find its keys in lower case. A wrong credential is never taken for none."""
        check_served(snapshot, agent)
        authorization = headers.get("authorization")
        if authorization is None and snapshot.settings.agents[agent].anonymous:
            token, peer = None, ANONYMOUS
        else:
            scheme, _, token = (authorization or "").partition(" ")
            if scheme.lower() != "bearer":
                raise A2AError(Fault.UNAUTHENTICATED, "Send your token in the header `Authorization: Bearer <token>`.")
            token = token.strip()
            if not (peer := snapshot.peer_for_token(token) or ""):
                raise A2AError(Fault.UNAUTHENTICATED, "The token is not valid. Ask the operator for a new one.")
        return Caller(
            Party(agent, peer),
            snapshot,
            endpoint,
            lambda newer: token is None or newer.peer_for_token(token) == peer,
            headers.get("a2a-version", ""),
            headers.get("a2a-extensions", ""),
            headers.get("traceparent", ""),
            headers.get("tracestate", ""),
        )
