"""HTTP to one remote. A credential goes only to the origins that its owner named.

Any other target was chosen by the remote, in a card, a redirect or a file's URL. It gets no credential and is reached
under the egress policy, so it cannot be a private or loopback address, and never through the operator's proxy.
"""

import asyncio
import re
import ssl
import sys
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import suppress
from typing import Any, Protocol

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.net import egress
from dsh_a2a.net.proxies import proxy_for
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError

from .errors import BadReply, ClientError, Refused, Unreachable, too_large

MAX_REPLY_BYTES = 64 << 20

# For reads, which a remote answers at once, and for sends, which it may hold for as long as it works.
PROMPT = aiohttp.ClientTimeout(total=300, connect=10, sock_read=30)
PATIENT = aiohttp.ClientTimeout(connect=10, sock_read=3600)

_MAX_REDIRECTS = 5
_MAX_ERROR_BYTES = 64 << 10
# Shorter than common servers keep an idle connection: a send on one that they have just closed cannot be repeated.
_KEEP_ALIVE_S = 1.5
_LINGER_S = 0.02
_CHALLENGE_FIELD = re.compile(r'\b(error|error_description)="([^"]*)"')  # RFC 6750 §3
_NOT_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)

Origin = tuple[str, str | None, int | None]


class Credential(Protocol):
    async def headers(self, connections: "Connections") -> Mapping[str, str]:
        """The headers that prove who calls. Asked for each request."""

    def refused(self) -> bool:
        """The remote answered 401. True if asking again would give other headers."""


class Connections:
    """Connection pools, which any number of transports may share."""

    def __init__(self, policy: egress.Policy | None = None, *, tls: ssl.SSLContext | None = None) -> None:
        """`policy` governs targets that a remote chose, and `tls` the others. By default any public address will do."""
        self._tls = tls
        self._policy = policy or egress.Policy((), public=True)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def session(self, *, trusted: bool) -> aiohttp.ClientSession:
        if trusted not in self._sessions:
            self._sessions[trusted] = _direct_session(self._tls) if trusted else self._policy.session()
        return self._sessions[trusted]

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()


def _direct_session(tls: ssl.SSLContext | None) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S, ssl=tls or True)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


def http_url(text: str, base: URL | None = None) -> URL:
    """An absolute HTTP URL. The error does not repeat the text, which may hold a secret."""
    try:
        url = base.join(URL(text)) if base else URL(text)
        if url.scheme in ("http", "https") and url.raw_host and url.port and url.user is None and not url.password:
            return url.with_fragment(None)
    except ValueError:
        pass
    raise ClientError(
        Phrase(
            "connection.url",
            "A URL must start with http:// or https://, name a host, and hold no user name or password.",
        )
    )


def limit_silence(response: aiohttp.ClientResponse, seconds: float) -> None:
    """From now on, reading fails once nothing has come for that long."""
    if response.connection and (protocol := response.connection.protocol) is not None:
        protocol.read_timeout = seconds
        protocol.start_timeout()


async def linger(response: aiohttp.ClientResponse) -> None:
    """The end of a body often comes just after its last frame. Only once it has can the connection be used again."""
    if not response.content.is_eof():
        with suppress(*_BROKEN):
            async with asyncio.timeout(_LINGER_S):
                await response.content.wait_eof()


def _origin(url: URL) -> Origin:
    return url.scheme, url.raw_host, url.port


class Transport:
    def __init__(
        self,
        url: str,
        connections: Connections,
        *,
        credential: Credential | None = None,
        allow_origins: Iterable[str] = (),
        max_reply_bytes: int = MAX_REPLY_BYTES,
        secrets: Iterable[str] = (),
    ) -> None:
        """A refusal is quoted without the credential that was sent, and without `secrets`."""
        self.url = http_url(url)
        self.connections = connections
        self.credential = credential
        self.max_reply_bytes = max_reply_bytes or sys.maxsize
        self._secrets = tuple(secrets)
        # Each trusted origin, with its proxy.
        self._trusted = {_origin(each): proxy_for(each) for each in (self.url, *map(http_url, allow_origins))}

    def trusts(self, url: URL) -> bool:
        return _origin(url) in self._trusted

    def proxy(self, url: URL) -> str | None:
        proxy = self._trusted.get(_origin(url))
        if proxy and not proxy.lower().startswith(("http://", "https://")):
            raise ClientError(
                Phrase("remote.proxy", "{scheme}_PROXY must be an http:// or https:// URL.", scheme=url.scheme.upper())
            )
        return proxy

    async def open(
        self,
        verb: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None = None,
        timeout: aiohttp.ClientTimeout = PROMPT,
        redirects: int = _MAX_REDIRECTS,
    ) -> aiohttp.ClientResponse:
        """A 2xx response, which the caller releases. A request is repeated only after a redirect or a 401."""
        renewed = False
        for _ in range(redirects + 1):
            trusted = self.trusts(url)
            credential = self.credential if trusted else None
            proof = await credential.headers(self.connections) if credential else {}
            try:
                response = await self.connections.session(trusted=trusted).request(
                    verb,
                    url,
                    headers={**headers, **proof},
                    data=body,
                    timeout=timeout,
                    allow_redirects=False,
                    proxy=self.proxy(url),
                )
            except _BROKEN as error:
                raise connection_failure(url, error) from None
            except ValueError:
                raise ClientError(
                    Phrase("remote.characters", "The host name or a header holds characters that HTTP cannot carry.")
                ) from None
            status = response.status
            if status < 300:
                return response
            async with response:
                location = response.headers.get("Location")
                # After any other redirect a POST may have been acted on.
                if location and (status in (307, 308) or (verb == "GET" and status < 304)):
                    url = http_url(location, url)
                elif status == 401 and credential and not renewed and credential.refused():
                    renewed = True
                else:
                    raise await self._refusal(response, trusted, proof)
        raise BadReply(Phrase("remote.redirects", "There were too many redirects."))

    async def read(self, response: aiohttp.ClientResponse, limit: int = 0) -> bytes:
        """The whole body, which may not unpack to more than the limit. Releases the response."""
        limit, body = limit or self.max_reply_bytes, bytearray()
        try:
            if (response.content_length or 0) > limit:
                raise too_large(limit)
            while chunk := await response.content.readany():
                body += chunk
                if len(body) > limit:
                    raise too_large(limit)
        except _BROKEN as error:
            raise connection_failure(response.url, error) from None
        finally:
            response.release()
        return bytes(body)

    async def chunk(self, response: aiohttp.ClientResponse) -> bytes:
        """The next piece of the body, empty at its end."""
        try:
            return await response.content.readany()
        except _BROKEN as error:
            raise connection_failure(response.url, error) from None

    async def download(self, url: URL, limit: int) -> AsyncGenerator[bytes, None]:
        async with await self.open("GET", url, {}) as response:
            if (response.content_length or 0) > limit:
                raise too_large(limit)
            size = 0
            while chunk := await self.chunk(response):
                if (size := size + len(chunk)) > limit:
                    raise too_large(limit)
                yield chunk

    async def _refusal(self, response: aiohttp.ClientResponse, trusted: bool, proof: Mapping[str, str]) -> Refused:
        try:
            error = codec.parse(await self.read(response, _MAX_ERROR_BYTES))
        except (ClientError, A2AError):
            error = None  # a proxy's page says no more than its status
        advice = ""
        if response.status == 401 and not self.credential:
            advice = Phrase("remote.noCredential", "No credential was sent.")
        elif response.status in (401, 403) and self.credential and not trusted:
            advice = Phrase(
                "remote.withheld",
                "The credential was not sent to {origin}, which allowOrigins does not name.",
                origin=response.url.origin(),
            )
        elif response.status in (502, 504) and response.method == "POST":
            advice = Phrase(
                "remote.gateway", "That is a gateway's answer: the agent behind it may have acted on the request."
            )
        wait = response.headers.get("Retry-After", "")
        return Refused(
            _error_in(error, response.headers.get("WWW-Authenticate", "")),
            response.status,
            retry_after=float(wait) if wait.isdecimal() else 0,
            advice=advice,
            secrets=[*(value.rpartition(" ")[2] for value in proof.values()), *self._secrets],
        )


def _error_in(body: Any, challenge: str) -> Any:
    """A2A's error object, or the words of an OAuth error, which are in the body (RFC 6749 §5.2) or the challenge."""
    fields = dict(_CHALLENGE_FIELD.findall(challenge)) if "error_description" in challenge else {}
    fields |= body if isinstance(body, dict) else {}
    error, description = fields.get("error", fields), fields.get("error_description")
    return f"{error}: {description}" if isinstance(error, str) and description else error


def connect_cause(error: aiohttp.ClientConnectorError) -> Exception | str:
    """Why no connection was made, fit to be shown."""
    cause = error.certificate_error if isinstance(error, aiohttp.ClientConnectorCertificateError) else error.os_error
    return Phrase("connection.refused", "connection refused") if isinstance(cause, ConnectionRefusedError) else cause


def connection_failure(url: URL, error: Exception) -> ClientError:
    """Names the origin alone, because a path or query can be a secret."""
    origin = url.origin()
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        problem = Phrase("connection.proxyDown", "the proxy is down")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            problem = Phrase("connection.proxyRefuses", "the proxy answers HTTP {status}", status=error.status)
        advice = Phrase("connection.checkProxy", "Check {scheme}_PROXY and NO_PROXY.", scheme=url.scheme.upper())
        return Unreachable(joined([_cannot_connect(origin, problem), advice]), sent=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(connect_cause(error), egress.EgressRefused):
            return ClientError(
                Phrase(
                    "connection.notPublic",
                    "The remote named {origin}, which is not public. To allow it, add it to allowOrigins.",
                    origin=origin,
                )
            )
        return Unreachable(_cannot_connect(origin, connect_cause(error)), sent=False)
    said = Phrase(
        "connection.broke", "The connection to {origin} broke ({kind}).", origin=origin, kind=type(error).__name__
    )
    if isinstance(error, TimeoutError):
        said = Phrase("connection.timedOut", "The connection to {origin} timed out.", origin=origin)
    return Unreachable(said, sent=not isinstance(error, _NOT_SENT))


def _cannot_connect(origin: URL, cause: object) -> str:
    return Phrase("connection.failed", "Cannot connect to {origin}: {cause}.", origin=origin, cause=cause)
