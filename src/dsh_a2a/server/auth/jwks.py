"""An issuer's published keys. However many tokens arrive, its JWKS URL is asked at a bounded rate."""

import asyncio
import logging
import math
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from joserfc import jwk

from dsh_a2a.client.credentials import Bearer
from dsh_a2a.client.errors import BadReply, ClientError
from dsh_a2a.client.transport import Connections, Transport
from dsh_a2a.config import files
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.protocol import codec, signing
from dsh_a2a.protocol.errors import A2AError, Fault

log = logging.getLogger(__name__)

FRESH_SECONDS = 300  # a key that the issuer withdraws is refused after this long
USABLE_SECONDS = 3600  # or after this long, while the issuer cannot be reached
PAUSE_SECONDS = 10  # after a failed fetch, and between the fetches that unknown keys cause
FETCH_SECONDS = 5

_MAX_BYTES = 1 << 20
_MAX_KEYS = 100
_MIN_RSA_MODULUS = 342  # 2,048 bits, in base64url
_ACCEPT = {"Accept": "application/jwk-set+json, application/json"}


class Verifier(NamedTuple):
    key: jwk.Key
    algorithms: tuple[str, ...]


class KeySource(NamedTuple):
    """As the config gives it. Both files are read for each fetch, because Kubernetes replaces them."""

    url: str
    token_file: str = ""
    ca_file: str = ""


class KeySet:
    def __init__(self, source: KeySource, home: Home, clock: Callable[[], float] = time.monotonic) -> None:
        self._source = source
        self._home = home
        self._clock = clock
        self._verifiers: list[Verifier] = []
        self._fetched = self._failed = self._missed = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, key_id: Any) -> list[Verifier]:
        """The keys with this id, or all of them for None. Raises UNAVAILABLE if the issuer's keys are not known."""
        if self._clock() - self._fetched >= FRESH_SECONDS:
            self._fetch()
            # Callers wait for one failure, and not for each retry after it.
            if self._failed < self._fetched or not self._usable(key_id):
                await self._wait()
        elif not self._usable(key_id):
            await self.recheck()
        found = self._usable(key_id)
        if not found and self._failed > self._fetched:
            message = "The keys of the JWT's issuer cannot be fetched. Try again later."
            raise A2AError(Fault.UNAVAILABLE, message, retry_after=PAUSE_SECONDS)
        return found

    async def recheck(self) -> None:
        """For when no key fits a token, since the issuer may have a new one."""
        if (now := self._clock()) - self._missed >= PAUSE_SECONDS:
            self._missed = now
            self._fetch()
        await self._wait()

    async def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()
            await self._wait()

    def _usable(self, key_id: Any) -> list[Verifier]:
        is_recent = self._clock() - self._fetched < USABLE_SECONDS
        return [verifier for verifier in self._verifiers if is_recent and key_id in (None, verifier.key.kid)]

    def _fetch(self) -> None:
        is_idle = not self._fetching or self._fetching.done()
        if is_idle and self._clock() - self._failed >= PAUSE_SECONDS:
            self._fetching = asyncio.create_task(self._refresh())

    async def _wait(self) -> None:
        """A caller that leaves does not cancel the fetch, which others share."""
        if self._fetching:
            await asyncio.wait([self._fetching])

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                body = await self._download()
            self._verifiers, self._fetched, self._failed = _verifiers(codec.parse(body)), self._clock(), -math.inf
        except (ClientError, ConfigError, A2AError, TimeoutError) as error:
            self._failed = self._clock()
            fields = {"url": self._source.url, "cause": str(error) or "It timed out."}
            log.warning("A JWT issuer's keys could not be fetched", extra=fields)

    async def _download(self) -> bytes:
        connections = Connections(tls=self._tls())
        try:
            transport = Transport(self._source.url, connections, credential=self._token(), max_reply_bytes=_MAX_BYTES)
            # A redirect could lead from https to http.
            return await transport.read(await transport.open("GET", transport.url, _ACCEPT, redirects=0))
        finally:
            await connections.close()

    def _token(self) -> Bearer | None:
        if not self._source.token_file:
            return None
        path = self._home.path(self._source.token_file)
        if not (token := (files.read(path) or "").removeprefix(files.BOM).strip()):
            raise ConfigError(f"jwksTokenFile: {path} is missing or empty.")
        return Bearer(token)

    def _tls(self) -> ssl.SSLContext | None:
        if not self._source.ca_file:
            return None
        path, context = self._home.path(self._source.ca_file), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise ConfigError(f"jwksCaFile: {path} cannot be read as PEM certificates ({error}).") from None
        return context


def _verifiers(document: Any) -> list[Verifier]:
    """Keys that cannot verify a signature safely are skipped (RFC 7517 §5)."""
    if not isinstance(document, dict) or not isinstance(keys := document.get("keys"), list):
        raise BadReply("It is not a JWKS, which is an object with a list of `keys`.")
    verifiers = []
    for key in keys[:_MAX_KEYS]:
        if not isinstance(key, dict) or key.get("use", "sig") != "sig":
            continue
        if key.get("kty") != "RSA" or len(str(key.get("n"))) >= _MIN_RSA_MODULUS:
            with suppress(signing.SignatureError):
                verifiers.append(Verifier(*signing.read_key(key)))
    return verifiers
