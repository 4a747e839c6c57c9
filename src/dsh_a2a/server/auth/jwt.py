"""Identifies a peer by a JWT (RFC 7519, RFC 8725).

A token chooses nothing: the config names the keys' URL, and the key decides the algorithm.
"""

import base64
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from joserfc import jws
from joserfc.errors import JoseError
from msgspec.structs import replace

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import JwtSettings, Settings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault

from .jwks import KeySet, KeySource, Verifier

LEEWAY_SECONDS = 30  # for clocks that differ

Claims = dict[str, Any]
# A peer, whether its credential still identifies it under newer settings, and when that credential expires.
Identity = tuple[str, Callable[[Snapshot], bool], float]


class Issuers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._key_sets: dict[KeySource, KeySet] = {}

    async def identify(self, settings: Settings, token: str) -> Identity | None:
        """None unless a known issuer signed it."""
        if not (parts := _unverified(token)):
            return None
        header, claims = parts
        sources = {_source(jwt) for jwt in _rules(settings, claims).values()}
        if not (signers := await self._signers(sources, header.get("kid"), token)):
            return None
        _check_times(claims)
        peers = _peers(settings, claims, signers)
        if len(peers) != 1:
            problem = "more than one peer" if peers else "no peer"
            raise _refusal(f"The JWT's audience and claims match {problem}. Ask the operator what it must hold.")
        return peers[0], lambda newer: _peers(newer.settings, claims, signers) == peers, claims["exp"] + LEEWAY_SECONDS

    async def disabled_peer(self, settings: Settings, token: str) -> str | None:
        """The peer that the token would identify, if that were not disabled."""
        as_enabled = {name: replace(p, enabled=True) for name, p in settings.peers.items() if p.jwt and not p.enabled}
        with suppress(A2AError):
            if as_enabled and (identity := await self.identify(replace(settings, peers=as_enabled), token)):
                return identity[0]
        return None

    async def close(self) -> None:
        for key_set in self._key_sets.values():
            await key_set.close()

    async def _signers(self, sources: set[KeySource], key_id: Any, token: str) -> set[KeySource]:
        """Those at which a key that signed the token is published."""
        signers, outage = set(), None
        for source in sources:
            if source not in self._key_sets:
                self._key_sets[source] = KeySet(source, self._home)
            try:
                if await _is_signed(token, key_id, self._key_sets[source]):
                    signers.add(source)
            except A2AError as error:
                outage = error
        if outage and not signers:
            raise outage
        return signers


def _source(jwt: JwtSettings) -> KeySource:
    return KeySource(jwt.jwks_url, jwt.jwks_token_file, jwt.jwks_ca_file)


def _unverified(token: str) -> tuple[Claims, Claims] | None:
    try:
        *objects, _ = token.split(".")
        header, claims = (codec.parse(base64.urlsafe_b64decode(part + "==")) for part in objects)
    except (ValueError, A2AError):
        return None
    # With `b64`, which only `crit` can turn on, the signed payload is not the one that was decoded here.
    return (header, claims) if isinstance(header, dict) and isinstance(claims, dict) and "crit" not in header else None


async def _is_signed(token: str, key_id: Any, key_set: KeySet) -> bool:
    if any(_verifies(token, verifier) for verifier in await key_set.find(key_id)):
        return True
    await key_set.recheck()  # an issuer may change a key and keep its id, or use no ids
    return any(_verifies(token, verifier) for verifier in await key_set.find(key_id))


def _verifies(token: str, verifier: Verifier) -> bool:
    registry = jws.JWSRegistry(algorithms=verifier.algorithms, strict_check_header=False)
    registry.max_header_length = len(token)  # it may hold a certificate chain, and the transport bounds the token
    try:
        jws.deserialize_compact(token, verifier.key, registry=registry)
    except (JoseError, ValueError, TypeError, KeyError):
        return False
    return True


def _check_times(claims: Claims) -> None:
    expires, begins, now = claims.get("exp"), claims.get("nbf", 0), time.time()
    if not isinstance(expires, int | float) or not isinstance(begins, int | float):
        raise _refusal("The JWT needs an `exp`, and its times must be numbers.")
    if now - LEEWAY_SECONDS >= expires:
        raise _refusal("The JWT has expired. Get a new one from its issuer.")
    if now + LEEWAY_SECONDS < begins:
        raise _refusal("The JWT is not valid yet. Check its `nbf` and the clocks.")


def _rules(settings: Settings, claims: Claims) -> dict[str, JwtSettings]:
    """The peers of the token's issuer."""
    issuer = claims.get("iss")
    return {name: p.jwt for name, p in settings.peers.items() if p.jwt and p.enabled and p.jwt.issuer == issuer}


def _peers(settings: Settings, claims: Claims, signers: set[KeySource]) -> list[str]:
    return [
        name
        for name, jwt in _rules(settings, claims).items()
        if _source(jwt) in signers and _holds(claims.get("aud"), jwt.audience)
        if _holds(_claim(claims, jwt.claim), jwt.subject)
    ]


def _claim(claims: Claims, name: str) -> Any:
    """A dot leads into an object, but can also be part of a name, as in `kubernetes.io.namespace`. The longest wins."""
    if name in claims:
        return claims[name]
    outer = name
    while outer := outer.rpartition(".")[0]:
        if outer in claims:
            return _claim(claims[outer], name[len(outer) + 1 :]) if isinstance(claims[outer], dict) else None
    return None


def _holds(claim: Any, wanted: str) -> bool:
    return wanted in (claim if isinstance(claim, list) else [claim])


def _refusal(message: str) -> A2AError:
    return A2AError(Fault.UNAUTHENTICATED, message)
