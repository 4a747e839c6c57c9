"""The URL at which a caller reaches an agent."""

from functools import lru_cache

from dsh_a2a.config.settings import Settings
from dsh_a2a.net.addresses import split_address


def endpoint(settings: Settings, agent: str, host: str, *, is_secure: bool) -> str:
    """`host` is the request's, and counts only where there is no `publicUrl`."""
    if settings.public_url:
        return _join(settings.public_url, settings.base_path, agent)
    return _join(_origin(host[:300], is_secure, settings.listen), settings.base_path, agent)


@lru_cache(maxsize=64)
def _origin(host: str, is_secure: bool, listen: str) -> str:
    return f"{'https' if is_secure else 'http'}://{host if _is_host(host) else listen}"


def _is_host(host: str) -> bool:
    try:
        split_address(host if host.rpartition(":")[2].isdecimal() else f"{host}:80")
    except ValueError:
        return False
    return "%" not in host  # an IPv6 zone can hold any text


@lru_cache(maxsize=256)
def _join(url: str, base_path: str, agent: str) -> str:
    url, base_path = url.rstrip("/"), base_path.rstrip("/")
    has_base_path = url.endswith(base_path) and url.removesuffix(base_path).count("/") >= 2
    return f"{url}{'' if has_base_path else base_path}/{agent}"
