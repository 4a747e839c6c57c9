"""Where an agent's model calls go, and with which key. Both are looked up anew for each call."""

from functools import lru_cache

from msgspec import Struct
from yarl import URL

from .. import proxies
from ..config.settings import ProviderSettings
from ..config.snapshot import Snapshot

DEEPSEEK_KEY = "DEEPSEEK_API_KEY"
MESSAGES, COMPLETIONS = "/messages", "/chat/completions"

_DEEPSEEK_URL = "https://api.deepseek.com/anthropic"


class Upstream(Struct):
    url: str
    key: str
    headers: dict[str, str]


def key_name(provider: ProviderSettings | None) -> str:
    """The credential that the provider needs, if it needs one."""
    return provider.token_env if provider else DEEPSEEK_KEY


def missing_key(snapshot: Snapshot, provider: ProviderSettings | None) -> str:
    """The name of a credential that is needed and not set."""
    name = key_name(provider)
    return name if name and not snapshot.credential(name) else ""


def upstream(snapshot: Snapshot, provider: ProviderSettings | None) -> Upstream:
    name = key_name(provider)
    key = (name and snapshot.credential(name)) or ""
    if provider:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return Upstream(provider.base_url.rstrip("/") + COMPLETIONS, key, headers)
    base = (snapshot.credential("DEEPSEEK_BASE_URL") or _DEEPSEEK_URL).rstrip("/").removesuffix("/v1")
    return Upstream(f"{base}/v1{MESSAGES}", key, {"x-api-key": key})


@lru_cache(64)
def proxy_for(url: str) -> str | None:
    """Cached, as reading the environment would slow every model call."""
    return proxies.proxy_for(URL(url))
