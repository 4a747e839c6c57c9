"""Where a connection may go when someone other than the operator chose its target.

The check is on resolved addresses, and the connection is made to the addresses that were checked.

An entry of `allowHosts` is a name, `*.suffix`, an address or a network, each with an optional `:port`. A wildcard
reaches public addresses, and an exact name private ones too. Loopback and link-local addresses hold the admin API
and cloud metadata, so they must be named as addresses, or as `localhost`.
"""

import asyncio
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

Address = IPv4Address | IPv6Address

_ENTRY = re.compile(r"(?:\[(?P<bracketed>[^]]+)]|(?P<plain>[^:]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_NAT64 = IPv6Network("64:ff9b::/96")

# A name that a peer chose may resolve very slowly, and must not take the threads that files and providers need.
_look_ups = ThreadPoolExecutor(128, "egress-look-up")


class EgressRefused(OSError):
    """An OSError, so that aiohttp reports it as a failure to connect."""

    def __init__(self, message: str) -> None:
        super().__init__(None, message)

    def __str__(self) -> str:
        return str(self.strerror)


class Rule(NamedTuple):
    target: str | IPv4Network | IPv6Network
    port: int | None


def parse_rule(entry: str) -> Rule:
    """Raises ValueError, saying what an entry looks like."""
    match = _ENTRY.fullmatch(entry)
    host = (match["bracketed"] or match["plain"]) if match else entry
    port = int(match["port"]) if match and match["port"] else None
    try:
        return Rule(ip_network(host, strict=False), port)
    except ValueError:
        name = _canonical(host)
    if not _NAME.fullmatch(name):
        raise ValueError(f"{entry!r} is not a host name, *.suffix, address or network, with an optional :port")
    return Rule(name, port)


def _canonical(name: str) -> str:
    return (name if name.isascii() else name.encode("idna").decode()).lower().removesuffix(".")


def _address(host: str) -> Address | None:
    """The address that `host` spells, unwrapped if it is IPv4 inside IPv6."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return IPv4Address(int(address) & 0xFFFFFFFF)
        return address.ipv4_mapped or address.sixtofour or address
    return address


async def _look_up(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    found = await asyncio.wrap_future(_look_ups.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM))
    return [
        ResolveResult(hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=socket.AI_NUMERICHOST)
        for kind, _, proto, _, at in found
    ]


class Policy:
    def __init__(self, allow_hosts: Iterable[str], *, public: bool, resolver: AbstractResolver | None = None) -> None:
        """With `public`, any public address is allowed besides `allow_hosts`."""
        self._rules = [parse_rule(entry) for entry in allow_hosts]
        self._public = public
        self._resolver = resolver

    async def resolve(self, host: str, port: int) -> list[ResolveResult]:
        """The addresses to connect to. Raises `EgressRefused` if there is one that the policy does not allow."""
        # A look-up is itself a message to the outside, so an unlisted name gets none.
        if not (self._public or _address(host) or self._names(host, port)):
            raise EgressRefused(f"{host} is not named in allowHosts.")
        self.check_literal(host, port)
        results = await (self._resolver.resolve if self._resolver else _look_up)(host, port, socket.AF_UNSPEC)
        for result in results:
            self._check(host, port, _address(result["host"]))
        return results

    def check_literal(self, host: str, port: int) -> None:
        """Refuses what can be refused without a look-up."""
        if address := _address("127.0.0.1" if _canonical(host) == "localhost" else host):
            self._check(host, port, address)

    def check_url(self, url: str) -> None:
        """Refuses a URL that is not HTTP, or whose host `check_literal` refuses."""
        try:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.raw_host or not parsed.port:
                raise ValueError
            self.check_literal(parsed.raw_host, parsed.port)
        except ValueError:
            raise EgressRefused("It is not an http or https URL.") from None

    def session(self) -> aiohttp.ClientSession:
        """An HTTP session whose every connection, redirected or not, obeys this policy. It keeps no cookies."""
        return aiohttp.ClientSession(connector=_Connector(self), cookie_jar=aiohttp.DummyCookieJar())

    def _names(self, host: str, port: int) -> list[str]:
        host = _canonical(host)
        return [
            target
            for target, only_port in self._rules
            if isinstance(target, str)
            and only_port in (None, port)
            and (target == host or (target[0] == "*" and host.endswith(target[1:])))
        ]

    def _check(self, host: str, port: int, address: Address | None) -> None:
        if address is None or not self._allows(host, port, address):
            raise EgressRefused(f"{host} port {port} leads to an address that allowHosts does not name.")

    def _allows(self, host: str, port: int, address: Address) -> bool:
        for target, only_port in self._rules:
            if not isinstance(target, str) and only_port in (None, port) and address in target:
                return True
        names = self._names(host, port)
        if address.is_loopback:
            return "localhost" in names
        if address.is_link_local or address.is_multicast or address.is_unspecified or address.is_reserved:
            return False
        if address.is_global and not (isinstance(address, IPv6Address) and address.is_site_local):
            return self._public or bool(names)
        return _canonical(host) in names


class _Connector(aiohttp.TCPConnector):
    """aiohttp gives a resolver no say over literal addresses, so the policy takes the step before it."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(limit=0)
        self._policy = policy

    async def _resolve_host(self, host: str, port: int, traces: object = None) -> list[ResolveResult]:
        return await self._policy.resolve(host, port)
