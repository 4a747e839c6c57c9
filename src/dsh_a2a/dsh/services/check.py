"""Tries a service with its credential, for `service test` and `doctor`."""

import re
from contextlib import suppress
from urllib.parse import urldefrag, urljoin

import aiohttp
from yarl import URL

from dsh_a2a.config.reload import Config
from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.net.addresses import origin_of
from dsh_a2a.sandbox.proxy import Refusal

from .links import Links, jail_url
from .upstream import Upstream, decoded

_PAGE_BYTES = 64 << 10
_LINK = re.compile(r"""href=["']([^"'\s]+)""")


async def check(config: Config, name: str) -> str:
    """Raises `OperatorError`. Only a few servers have a page at their root, so a 404 there is no failure."""
    snapshot = config.current()
    try:
        upstream = Upstream(snapshot, name)
        async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
            root = upstream.url_of("/")
            status, link = await _first_link(session, upstream, root)
            answer = Phrase("service.status", "It answers HTTP {status}.", status=status)
            if status in (401, 403):
                advice = Phrase(
                    "service.checkToken",
                    "Check its username, and give its token with `dsh-a2a service edit {name} --token-stdin`.",
                    name=name,
                )
                raise OperatorError(joined([answer, advice]))
            if status >= 500:
                raise OperatorError(answer)
            # In a Python index the first link leads to a project, and that page's first link to a file.
            if root.path.rstrip("/").endswith("simple") and Links({name: str(root)}).in_jail(link):
                _, file = await _first_link(session, upstream, root.with_path(URL(link).raw_path, encoded=True))
                urls = {each: service.url for each, service in snapshot.settings.services.items()}
                if origin_of(file) == origin_of(str(root)) and not Links(urls).in_jail(file):
                    raise _files_outside(name, root)
    except Refusal as refusal:
        raise OperatorError(phrase_of(refusal)) from None
    except (aiohttp.ClientError, TimeoutError):
        raise OperatorError(Phrase("service.cut", "Its reply was cut short.")) from None
    return joined([answer, Phrase("service.inJail", "A jail reaches it as {url}.", url=jail_url(name))])


def _files_outside(name: str, root: URL) -> OperatorError:
    parent, _, index = str(root).rstrip("/").rpartition("/")
    return OperatorError(
        Phrase(
            "service.filesOutside",
            "Its files lie outside its url, so pip cannot fetch them. Set url to {parent}/ and use {index}/ as the "
            "index, or add a second service for the files.",
            parent=parent,
            index=jail_url(name) + index,
        )
    )


async def _first_link(session: aiohttp.ClientSession, upstream: Upstream, url: URL) -> tuple[int, str]:
    """The status, and the page's first link as an absolute URL, if it has one."""
    page = b""
    async with await upstream.request(session, "GET", url, [("Accept", "text/html, */*;q=0.1")]) as reply:
        if reply.content_type == "text/html":
            async for piece in decoded(reply):
                if len(page := page + piece) > _PAGE_BYTES:
                    break
    found = _LINK.search(page.decode("latin-1"))
    with suppress(ValueError):
        if found and not upstream.spellings.are_in_header(found[1]):
            return reply.status, urldefrag(urljoin(str(url), found[1])).url
    return reply.status, ""
