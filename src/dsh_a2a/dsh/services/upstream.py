"""A service as the host calls it: its URL, its credential, and the decoding of its replies."""

import base64
import re
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from functools import lru_cache

import aiohttp
from yarl import URL

from dsh_a2a.client.transport import connection_failure
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.filters import echoes
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.net.proxies import proxy_for
from dsh_a2a.sandbox.proxy import Refusal

from .rules import Headers

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
_PIECE_BYTES = 256 << 10
_REDIRECTS = (301, 302, 303, 307, 308)
_COMPRESSED = ("gzip", "x-gzip", "deflate")
_ARCHIVE_TYPE = re.compile(r"(application|binary)/(x-)?(g?tar(-gz)?|gzip|tgz|compressed(-tar)?|octet-stream)")


class Upstream:
    def __init__(self, snapshot: Snapshot, name: str) -> None:
        """Raises `Refusal` if its credential cannot be used."""
        self.settings = settings = snapshot.settings.services[name]
        self._root = URL(settings.url)
        token = snapshot.credential(settings.token_env) or ""
        if settings.token_env and (len(token) < echoes.MIN_LENGTH or not token.isprintable()):
            raise Refusal(502, _unusable(name, token))
        self.headers, self.spellings = _credential(settings.username, settings.api_key_header, token)

    def url_of(self, path: str, query: str = "") -> URL:
        """`path` is as the jail wrote it, and has been checked."""
        root = self._root
        whole = root.raw_path if path == "/" else root.raw_path.rstrip("/") + path
        return URL.build(scheme=root.scheme, authority=root.raw_authority, path=whole, query_string=query, encoded=True)

    async def request(
        self,
        session: aiohttp.ClientSession,
        method: str,
        url: URL,
        headers: Headers,
        body: AsyncIterable[bytes] | None = None,
    ) -> aiohttp.ClientResponse:
        """Raises `Refusal`. The only redirect that is followed adds or drops the slash at the end of the service's URL.

        A jail has one address for both of those, so it would be sent round in a circle.
        """
        reply = await self._request(session, method, url, headers, body)
        if reply.status in _REDIRECTS and not body and url.raw_path == self._root.raw_path != "/":
            path = url.raw_path.removesuffix("/") if url.raw_path.endswith("/") else f"{url.raw_path}/"
            with suppress(ValueError):
                if url.join(URL(reply.headers.get("Location", ""), encoded=True)).raw_path == path:
                    reply.close()
                    url = url.with_path(path, encoded=True, keep_query=True)
                    return await self._request(session, method, url, headers, None)
        return reply

    async def _request(
        self, session: aiohttp.ClientSession, method: str, url: URL, headers: Headers, body: AsyncIterable[bytes] | None
    ) -> aiohttp.ClientResponse:
        try:
            return await session.request(
                method,
                url,
                headers=[*headers, *self.headers.items()],
                data=body,
                skip_auto_headers=("Accept-Encoding", "Content-Type"),
                allow_redirects=False,
                auto_decompress=False,
                proxy=proxy_for(url),
                timeout=_TIMEOUT,
                read_bufsize=_PIECE_BYTES,
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            # aiohttp's own words can quote a malformed reply, and so the credential.
            raise Refusal(502, phrase_of(connection_failure(url, error))) from None
        except ValueError:
            raise Refusal(400, "The request cannot be written in HTTP.") from None


def _unusable(name: str, token: str) -> str:
    if token:
        problem = Phrase(
            "service.badCredential",
            "The credential of the service {name} is not one line of at least {length} characters.",
            name=name,
            length=echoes.MIN_LENGTH,
        )
    else:
        problem = Phrase("service.noCredential", "The credential of the service {name} has no value.", name=name)
    advice = Phrase(
        "service.setToken", "Its operator can set it with `dsh-a2a service edit {name} --token-stdin`.", name=name
    )
    return joined([problem, advice])


@lru_cache(256)
def _credential(username: str, header: str, token: str) -> tuple[dict[str, str], echoes.Spellings]:
    if not token:
        return {}, echoes.Spellings([])
    if username:
        basic = base64.b64encode(f"{username}:{token}".encode()).decode()
        return {"Authorization": f"Basic {basic}"}, echoes.Spellings([token, basic.rstrip("=")])
    return {header: token} if header else {"Authorization": f"Bearer {token}"}, echoes.Spellings([token])


def is_compressed(reply: aiohttp.ClientResponse) -> bool:
    """Raises `Refusal` for a body that cannot be decoded, and so cannot be searched for the credential."""
    encoding = ",".join(reply.headers.getall("Content-Encoding", ())).lower()
    transfer = ",".join(reply.headers.getall("Transfer-Encoding", ())).lower()
    is_wide = (reply.charset or "").lower().startswith(("utf-16", "utf-32"))
    if encoding not in ("", "identity", *_COMPRESSED) or transfer not in ("", "chunked") or is_wide:
        raise Refusal(502, Phrase("service.encoding", "The service replied in an encoding that it was not asked for."))
    return encoding in _COMPRESSED and not _is_stored_compressed(reply)


def _is_stored_compressed(reply: aiohttp.ClientResponse) -> bool:
    """Some servers say of a .tar.gz that they have encoded it. Its checksum covers the compressed bytes."""
    is_archive = reply.url.path.endswith((".gz", ".tgz")) and _ARCHIVE_TYPE.fullmatch(reply.content_type)
    return bool(is_archive) and reply.request_info.headers.get("Accept-Encoding") == "identity"


async def decoded(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The body, in pieces of bounded size. Raises `aiohttp.ClientError` or `TimeoutError` if it is not whole."""
    is_plain, inflater = not is_compressed(reply), None
    async for data, _ in reply.content.iter_chunks():
        if is_plain:
            yield data
            continue
        while data:
            if inflater is None or inflater.eof:  # gzip may have several members
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                yield inflater.decompress(data, _PIECE_BYTES)
            except zlib.error:
                raise aiohttp.ClientPayloadError("damaged") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise aiohttp.ClientPayloadError("cut short")
