"""Where an agent's model calls go, and with which key. Both are looked up anew for each call."""

from functools import lru_cache

from msgspec import Struct
from yarl import URL

from dsh_a2a.config.credentials import MODEL_KEY
from dsh_a2a.config.settings import ProviderSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.net import proxies
from dsh_a2a.net.addresses import origin_of

MESSAGES, COMPLETIONS = "/messages", "/chat/completions"


class Upstream(Struct):
    url: str
    key: str
    headers: dict[str, str]


def key_name(provider: ProviderSettings | None) -> str:
    """The credential that the provider needs, if it needs one."""
    return provider.token_env if provider else MODEL_KEY


def missing_key(snapshot: Snapshot, provider: ProviderSettings | None) -> str:
    """The name of a credential that is needed, and is not set or is withheld from this endpoint."""
    return "" if _key(snapshot, provider) else key_name(provider)


def upstream(snapshot: Snapshot, provider: ProviderSettings | None) -> Upstream | None:
    """None once the config no longer sends this provider's credential to its origin, as it may now be another's."""
    key = _key(snapshot, provider)
    if provider is None:
        base = snapshot.model_url.rstrip("/").removesuffix("/v1")
        return Upstream(f"{base}/v1{MESSAGES}", key, {"x-api-key": key})
    if key_name(provider) and not any(_shares_key(provider, other) for other in snapshot.settings.providers.values()):
        return None
    headers = {"authorization": f"Bearer {key}"} if key else {}
    return Upstream(provider.base_url.rstrip("/") + COMPLETIONS, key, headers)


def _key(snapshot: Snapshot, provider: ProviderSettings | None) -> str:
    return (snapshot.credential(provider.token_env) if provider else snapshot.model_key) or ""


def _shares_key(one: ProviderSettings, other: ProviderSettings) -> bool:
    return one == other or (one.token_env == other.token_env and origin_of(one.base_url) == origin_of(other.base_url))


@lru_cache(64)
def proxy_for(url: str) -> str | None:
    """Cached, as reading the environment would slow every model call."""
    return proxies.proxy_for(URL(url))
