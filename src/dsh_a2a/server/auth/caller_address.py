"""Where a request came from, for the audit trail.

Each proxy appends the address that it was called from to `X-Forwarded-For`, and a caller can write anything before
that. So the list is read from its end, and only for as long as each entry was written by one of `trustedProxies`.
"""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from aiohttp import hdrs, web

from dsh_a2a.config.settings import Settings

_MAX_PROXIES = 16  # in a row
# Some proxies add the port. An IPv6 zone is left out, since it can hold any text.
_ENTRY = re.compile(r"\[([0-9a-f:.]+)](?::[0-9]+)?|([0-9.]+):[0-9]+|([0-9a-f:.]+)", re.IGNORECASE)


def of_request(request: web.BaseRequest, settings: Settings) -> str:
    forwarded_for = ",".join(request.headers.getall(hdrs.X_FORWARDED_FOR, ()))
    return caller_address(request.remote or "", forwarded_for, settings)


def caller_address(connected: str, forwarded_for: str, settings: Settings) -> str:
    """`connected` is the address at the other end of the connection."""
    if not (settings.trusted_proxies and (address := _parse(connected))):
        return connected
    for entry in reversed(forwarded_for.rsplit(",", _MAX_PROXIES)):
        is_proxy = any(address in _network(proxy) for proxy in settings.trusted_proxies)
        if not (is_proxy and (earlier := _parse(entry))):
            break
        address = earlier
    return str(address)


def _parse(entry: str) -> IPv4Address | IPv6Address | None:
    if not (match := _ENTRY.fullmatch(entry.strip())):
        return None
    try:
        address = ip_address(match[1] or match[2] or match[3])
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


@lru_cache(1024)
def _network(proxy: str) -> IPv4Network | IPv6Network:
    return ip_network(proxy, strict=False)
