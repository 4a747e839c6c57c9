"""Turns a service's links into ones that work in the jail. Nothing here decides what may be reached."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import SplitResult, urljoin, urlsplit

from yarl import URL

from dsh_a2a.sandbox.proxy import SERVICE_SUFFIX

_MAX_LINK = 8192
_ABSOLUTE = rf"""(?P<absolute>https?:\\?/\\?/(?:[^\s"'<>\\]|\\/){{1,{_MAX_LINK // 2 - 16}}}+)"""
# Only a link that starts at the root or climbs can lead elsewhere in the jail than it does outside.
_RELATIVE = rf"""(?P<relative>(?:\\?/|\.\.)[^\s"'<>]{{0,{_MAX_LINK - 32}}}+)"""
_IN_JSON = re.compile(_ABSOLUTE)
_IN_HTML = re.compile(rf"""{_ABSOLUTE}|(?P<before>(?:href|HREF)=["']?){_RELATIVE}""")
_IN_PYTHON_INDEX = re.compile(rf'{_ABSOLUTE}|(?P<before>"url" ?: ?"){_RELATIVE}')
# Container manifests and Gradle's modules are fetched by their checksums.
_JSON_TYPE = re.compile(r"application/(?!vnd\.(oci|docker|org\.gradle))(\S+\+)?json")


def jail_host(name: str) -> str:
    return name.lower() + SERVICE_SUFFIX


def jail_url(name: str) -> str:
    return f"http://{jail_host(name)}/"


class Links:
    def __init__(self, urls: Mapping[str, str]) -> None:
        """`urls` has the URL of each of an agent's services, by name. Of two that hold a link, the first gets it."""
        self._roots = [(name, _site(root := urlsplit(str(URL(url)))), root.path) for name, url in urls.items()]

    def in_jail(self, url: str) -> str | None:
        """None if no service holds the absolute `url`."""
        with suppress(ValueError):
            parts = urlsplit(url)
            for name, site, path in self._roots:
                if f"{parts.path}/".startswith(folder := f"{path.rstrip('/')}/") and _site(parts) == site:
                    return jail_url(name) + parts.path[len(folder) :] + SplitResult("", "", "", *parts[3:]).geturl()
        return None

    def resolve(self, link: str, page: str) -> str:
        """A link that no service holds comes back absolute, so that it is not taken for a path of the service."""
        with suppress(ValueError):
            link = urljoin(page, link)
        return self.in_jail(link) or link

    def in_text(self, text: str) -> str:
        return _IN_JSON.sub(lambda found: self.rewritten(found, ""), text)

    def rewritten(self, found: re.Match[str], page: str) -> str:
        if link := found["absolute"]:
            return self.in_jail(link.replace("\\/", "/")) or link
        return found["before"] + self.resolve(found["relative"].replace("\\/", "/"), page)

    def rewriter(self, content_type: str, page: str) -> "Rewriter | None":
        """None for a body that is passed on as it is, since a checksum may cover it."""
        if content_type.endswith(("/html", "+html")):
            return Rewriter(self, _IN_HTML, page)
        if content_type.startswith("application/vnd.pypi.simple."):
            return Rewriter(self, _IN_PYTHON_INDEX, page)
        if _JSON_TYPE.fullmatch(content_type):
            return Rewriter(self, _IN_JSON, page)
        return None


class Rewriter:
    """Rewrites one body, however it is cut into chunks."""

    def __init__(self, links: Links, pattern: re.Pattern[str], page: str) -> None:
        self._links, self._pattern, self._page = links, pattern, page
        self._held = ""

    def feed(self, chunk: bytes, *, is_last: bool = False) -> bytes:
        text = self._held + chunk.decode("latin-1")
        end = len(text) if is_last else max(len(text) - _MAX_LINK, text.rfind("\n") + 1)
        pieces, done = [], 0
        for found in self._pattern.finditer(text):
            if found.start() >= end:
                break
            pieces += [text[done : found.start()], self._links.rewritten(found, self._page)]
            done = found.end()
        pieces.append(text[done:end])
        self._held = text[max(done, end) :]
        return "".join(pieces).encode("latin-1")


def _site(url: SplitResult) -> tuple[str, int | None]:
    """A server behind a proxy that ends TLS often writes http in its own links, so the scheme does not count."""
    return url.hostname or "", None if (url.scheme, url.port) in (("http", 80), ("https", 443)) else url.port
