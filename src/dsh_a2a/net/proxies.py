"""The operator's HTTP proxy. It is for targets that the operator chose: it would resolve others past `egress`."""

import urllib.request
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL


def proxy_for(url: URL) -> str | None:
    """What `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say. As in DSH, loopback never uses a proxy."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme)
    if not proxy or _is_direct(url, proxies.get("no", "")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_direct(url: URL, exceptions: str) -> bool:
    host = url.raw_host or ""
    for entry in ("127.0.0.0/8", "::1", *exceptions.split(",")):  # urllib knows no networks
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return host == "localhost" or bool(urllib.request.proxy_bypass(f"{host}:{url.port}"))
