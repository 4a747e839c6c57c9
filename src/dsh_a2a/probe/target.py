"""The server being probed: what the operator gave, and the card found there. A token goes only to a given origin."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from dsh_a2a.client import ClientError, Transport, Unreachable
from dsh_a2a.client.transport import connect_cause
from dsh_a2a.net.egress import EgressRefused
from dsh_a2a.protocol.types import AgentCapabilities, AgentCard

from .checks import Blocked
from .reply import Envelope, Reply

TEXT = "Reply with the one word: pong"
SLOW_TEXT = "Count from 1 to 500, with one number on each line."

_UNTIMED = aiohttp.ClientTimeout(connect=10)  # each check has a deadline of its own
_HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_DEFAULT_RETRY_S, _MAX_RETRY_S, _MAX_RETRIES = 5, 60, 12


@dataclass
class Options:
    url: str
    token: str = ""
    second_token: str = ""  # another peer's
    api_key_header: str = ""  # empty: as the card says
    allow_origins: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)  # empty: all
    binding: str = ""  # empty: each that the card offers
    text: str = TEXT
    slow_text: str = SLOW_TEXT
    ask_text: str = ""  # makes the agent ask a question
    webhook: str = ""  # host:port to listen on for push notifications
    timeout: float = 120  # for one check, in seconds
    patience: float = 5  # for what needs no work of the agent's


class Target:
    def __init__(self, options: Options, transport: Transport) -> None:
        self.options, self.transport = options, transport
        self.card = AgentCard()  # as a tolerant client reads it
        self.card_url = transport.url
        self.card_reply: Reply | None = None
        self._responses: list[aiohttp.ClientResponse] = []

    def hang_up(self) -> None:
        """Closes the streams that are still open."""
        while self._responses:
            self._responses.pop().close()

    @property
    def capabilities(self) -> AgentCapabilities:
        return self.card.capabilities or AgentCapabilities()

    @property
    def wants_credential(self) -> bool:
        """Requirements are alternatives, and an empty one lets anyone in."""
        return bool(self.card.security_requirements) and all(
            requirement.get("schemes", requirement) for requirement in self.card.security_requirements
        )

    def offers(self, version: str) -> bool:
        versions = [interface.protocol_version.split(".")[:2] for interface in self.card.supported_interfaces]
        return version.split(".") in versions

    def proof(self, token: str) -> dict[str, str]:
        """The header that carries a token, by the first of the card's schemes that uses one."""
        if not token:
            return {}
        if self.options.api_key_header:
            return {self.options.api_key_header: token}
        for scheme in self.card.security_schemes.values():
            match scheme:
                case {"apiKeySecurityScheme": {"location": "header", "name": str(name)}} if _HTTP_TOKEN.fullmatch(name):
                    return {name: token}
                case {"httpAuthSecurityScheme": {"scheme": str(name)}} if _HTTP_TOKEN.fullmatch(name):
                    return {"Authorization": f"{name.capitalize()} {token}"}
                case {"oauth2SecurityScheme": _} | {"openIdConnectSecurityScheme": _}:
                    break
        return {"Authorization": f"Bearer {token}"}

    async def request(
        self,
        http_method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        token: str,
        envelope: Envelope | None = None,
        strays: set[str] | None = None,
    ) -> Reply:
        """Follows no redirect, and waits out a rate limit. Raises `ClientError` if the connection fails."""
        trusted = self.transport.trusts(url)
        session = self.transport.connections.session(trusted=trusted)
        headers = {**headers, **self.proof(token if trusted else "")}
        for _ in range(_MAX_RETRIES):
            try:
                response = await session.request(
                    http_method,
                    url,
                    headers=headers,
                    data=body,
                    timeout=_UNTIMED,
                    allow_redirects=False,
                    proxy=self.transport.proxy(url),
                )
            except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
                raise _failure(url.origin(), error) from None
            self._responses.append(response)
            if response.status != 429:
                return await Reply(self.transport, response, envelope, set() if strays is None else strays).load()
            response.close()
            asked = response.headers.get("Retry-After", "")
            if (wait := float(asked) if asked.isdecimal() else _DEFAULT_RETRY_S) > _MAX_RETRY_S:
                break
            await asyncio.sleep(wait)
        raise Blocked("The server keeps answering 429, too many requests.")


def _failure(origin: URL, error: Exception) -> ClientError:
    if not isinstance(error, aiohttp.ClientConnectorError):
        return Unreachable(f"{origin} gave no HTTP reply ({type(error).__name__}).")
    cause = connect_cause(error)
    if isinstance(cause, EgressRefused):
        advice = f"Correct the card, or if it is right, pass --allow-origin {origin}"
        return ClientError(f"The card names {origin}, which is not the origin given, and is not public. {advice}")
    return Unreachable(f"Cannot connect to {origin}: {cause}.")
