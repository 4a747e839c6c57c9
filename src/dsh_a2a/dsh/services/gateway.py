"""Answers one jail's requests to its agent's services.

A service is called as `http://<name>.a2a/`, or by its own URL, which is what lock files hold. The rules are the same,
but only the first needs the links in a reply rewritten.

The settings are read at each request, so a grant that is withdrawn or a credential that is replaced takes effect at
once, also in a running task.
"""

import logging
import ssl
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

import aiohttp
from yarl import URL

from dsh_a2a import fairness
from dsh_a2a.config.reload import Config
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.filters import echoes
from dsh_a2a.sandbox.proxy import SERVICE_SUFFIX, Exchange, Refusal

from . import certificates, rules
from .links import Links, Rewriter, jail_host, jail_url
from .upstream import Upstream, decoded, is_compressed

log = logging.getLogger(__name__)

_GIT_FETCH = "/git-upload-pack"
_GIT_REFS = "/info/refs"
_OF_THE_BYTES = ("content-length", "content-encoding", "content-md5", "content-digest", "repr-digest", "digest")


class Gateway:
    def __init__(self, config: Config, session: aiohttp.ClientSession, agent: str, peer: str) -> None:
        self._config, self._session, self._agent, self._peer = config, session, agent, peer
        # git fetches with a POST. It counts as a read only where the server has shown itself to be git's.
        self._git_fetches: deque[str] = deque(maxlen=256)

    def serves(self, url: URL) -> bool:
        return bool(self._at(url))

    def tls(self, url: URL) -> ssl.SSLContext | None:
        is_https = any(root.scheme == "https" for root in self._at(url).values())
        return certificates.server_context(str(url.raw_host).lower()) if is_https else None

    async def answer(self, exchange: Exchange) -> None:
        is_jail_url = str(exchange.url.raw_host).lower().endswith(SERVICE_SUFFIX)
        asked = exchange.url if is_jail_url else self._in_jail(exchange.url)
        snapshot = self._config.current()
        urls = self._granted(snapshot)
        if not (name := next((name for name in urls if jail_host(name) == str(asked.raw_host).lower()), None)):
            known = ", ".join(map(jail_url, urls)) or "none"
            raise Refusal(403, f"This agent has no such service. It has {known}.")
        try:
            links = Links({name: urls[name]} | urls) if is_jail_url else None
            await self._forward(exchange, Upstream(snapshot, name), asked, links)
        except Refusal as refusal:
            if refusal.status == 502:
                fields = {"agent": self._agent, "peer": self._peer, "service": name, "reason": str(refusal)}
                log.warning("A service cannot be used.", extra=fields)
            raise

    def _granted(self, snapshot: Snapshot) -> dict[str, str]:
        """The URL of each of the agent's services, by name."""
        agent, services = snapshot.settings.agents.get(self._agent), snapshot.settings.services
        return {name: services[name].url for name in (agent.services if agent else ()) if name in services}

    def _at(self, url: URL) -> dict[str, URL]:
        """Those that have the host and port of `url`, with the longest path first."""
        roots = ((name, URL(root)) for name, root in self._granted(self._config.current()).items())
        place = str(url.raw_host).lower(), url.port
        here = [(name, root) for name, root in roots if (root.raw_host, root.port) == place]
        return dict(sorted(here, key=lambda each: -len(each[1].raw_path)))

    def _in_jail(self, url: URL) -> URL:
        roots = {name: str(root) for name, root in self._at(url).items()}
        if found := Links(roots).in_jail(str(url)):
            return URL(found, encoded=True)
        raise Refusal(
            403,
            f"Of this server, only what lies beneath {' or '.join(roots.values())} is offered. If a service linked "
            "here, its operator must shorten its url, or add a service for this path.",
        )

    async def _forward(self, exchange: Exchange, upstream: Upstream, asked: URL, links: Links | None) -> None:
        path, query = asked.raw_path, asked.raw_query_string
        rules.check_path(path)
        url = upstream.url_of(path, query)
        may_write = upstream.settings.write or (exchange.method == "POST" and str(url) in self._git_fetches)
        rules.check_method(exchange.method, query, has_body=exchange.has_body, may_write=may_write)
        takes_gzip = "gzip" in dict(exchange.headers).get("accept-encoding", "")
        headers = rules.sent(exchange.headers, upstream.headers)
        headers.append(("Accept-Encoding", "gzip" if takes_gzip else "identity"))
        body = exchange.body() if exchange.has_body else None
        async with await upstream.request(self._session, exchange.method, url, headers, body) as reply:
            if reply.content_type == "application/x-git-upload-pack-advertisement" and path.endswith(_GIT_REFS):
                self._git_fetches.append(str(upstream.url_of(path.removesuffix(_GIT_REFS) + _GIT_FETCH)))
            await _pass_back(reply, exchange, links, upstream.spellings)


async def _pass_back(
    reply: aiohttp.ClientResponse, exchange: Exchange, links: Links | None, spellings: echoes.Spellings
) -> None:
    if reply.status < 200 or reply.status == 206:
        raise Refusal(502, "The service sent a part of a reply, or changed the protocol.")
    page = str(reply.url)
    rewriter = links.rewriter(reply.content_type, page) if links else None
    is_altered = is_compressed(reply) or rewriter
    headers = []
    raw = ((name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in reply.raw_headers)
    for name, value in rules.returned(raw):
        if links:
            value = links.resolve(value, page) if name in ("location", "content-location") else links.in_text(value)
        if not (is_altered and name in _OF_THE_BYTES) and not spellings.are_in_header(f"{name}: {value}"):
            headers.append((name, value))
    exchange.begin(reply.status, headers)
    try:
        async with aclosing(_filtered(reply, rewriter, echoes.Masker(spellings))) as pieces:
            async for piece in pieces:
                await exchange.write(piece)
                await fairness.checkpoint()
    except (aiohttp.ClientError, TimeoutError):
        return  # the jail sees the reply cut short too
    exchange.end()


async def _filtered(
    reply: aiohttp.ClientResponse, rewriter: Rewriter | None, masker: echoes.Masker
) -> AsyncGenerator[bytes | memoryview, None]:
    """Masking comes last, since rewriting a link can undo its escapes."""
    async for piece in decoded(reply):
        yield masker.feed(rewriter.feed(piece) if rewriter else piece)
    yield masker.feed(rewriter.feed(b"", is_last=True) if rewriter else b"", is_last=True)
