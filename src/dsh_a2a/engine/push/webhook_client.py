"""Posts to the webhooks that peers register, under the egress policy."""

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from dsh_a2a.config.settings import PushSettings
from dsh_a2a.i18n import Phrase
from dsh_a2a.net.egress import EgressRefused, Policy
from dsh_a2a.protocol import v0_3
from dsh_a2a.store.webhooks import Webhook


class Webhooks:
    def __init__(self, resolver: AbstractResolver | None = None) -> None:
        self._resolver = resolver
        # A connection was checked under one list of hosts, and must not be reused under another.
        self._sessions: dict[tuple[str, ...], aiohttp.ClientSession] = {}

    def check_url(self, settings: PushSettings, url: str) -> str:
        try:
            self._policy(settings).check_url(url)
        except EgressRefused as refusal:
            return str(refusal)
        return "It holds a user name; use `authentication`." if URL(url).raw_user or URL(url).raw_password else ""

    async def post(self, settings: PushSettings, config: Webhook, body: bytes, number: int) -> str:
        """Why it failed, in words that hold no part of the URL but its host; empty if it did not."""
        media_type = "application/json" if config.protocol_version == v0_3.VERSION else "application/a2a+json"
        headers = {"Content-Type": media_type, "X-A2A-Delivery": str(number)}
        if config.token:
            headers["X-A2A-Notification-Token"] = config.token
        if config.authentication:
            headers["Authorization"] = f"{config.authentication.scheme} {config.authentication.credentials}".strip()
        if (session := self._sessions.get(key := tuple(settings.allow_hosts))) is None:
            session = self._sessions[key] = self._policy(settings).session()
        timeout = aiohttp.ClientTimeout(total=settings.timeout_ms / 1000)
        try:
            async with session.post(
                config.url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as reply:
                return (
                    ""
                    if 200 <= reply.status < 300
                    else Phrase("push.status", "The receiver answered HTTP {status}.", status=reply.status)
                )
        except TimeoutError:
            return Phrase("push.slow", "The receiver did not answer within {limit} ms.", limit=settings.timeout_ms)
        except aiohttp.ClientConnectorError as error:
            return Phrase(
                "push.noConnection",
                "Cannot connect: {cause}",
                cause=error.os_error.strerror or type(error.os_error).__name__,
            )
        except (aiohttp.ClientError, ValueError) as error:
            return Phrase("push.failed", "The post failed ({kind}).", kind=type(error).__name__)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    def _policy(self, settings: PushSettings) -> Policy:
        return Policy(settings.allow_hosts, public=True, resolver=self._resolver)
