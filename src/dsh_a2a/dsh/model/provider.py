"""Where an agent's model calls go, and with which key. Both are looked up anew for each call."""

from functools import lru_cache

import aiohttp
from msgspec import Struct
from yarl import URL

from dsh_a2a.client.transport import connection_failure
from dsh_a2a.config.credentials import MODEL_KEY
from dsh_a2a.config.settings import ProviderSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.filters.echoes import MIN_LENGTH, Spellings
from dsh_a2a.filters.urls import secrets_in
from dsh_a2a.i18n import Phrase, phrase_of
from dsh_a2a.net import proxies
from dsh_a2a.net.addresses import origin_of

from .vendors import MESSAGES, PATHS, Api, endpoint_of

_ANTHROPIC_VERSION = {"anthropic-version": "2023-06-01"}


class Upstream(Struct):
    url: str
    key: str
    headers: dict[str, str]

    def redact(self, said: bytes) -> bytes:
        """An error may quote the key or the URL. A short key is a stand-in, which could be part of any word."""
        values = (value for name, value in URL(self.url).query.items() if name != "api-version")
        secrets = (each for each in (self.key, *secrets_in(self.url), *values) if len(each) >= MIN_LENGTH)
        return Spellings(secrets).redact(said.decode(errors="replace")).encode()


def api_of(provider: ProviderSettings | None) -> Api:
    return endpoint_of(provider).api if provider else "anthropic-messages"


def vendor_of(provider: ProviderSettings | None) -> str:
    return endpoint_of(provider).vendor_name if provider else "deepseek"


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
        return Upstream(f"{base}/v1{MESSAGES}", key, _ANTHROPIC_VERSION | {"x-api-key": key})
    if key_name(provider) and not any(_shares_key(provider, other) for other in snapshot.settings.providers.values()):
        return None
    endpoint = endpoint_of(provider)
    headers = {name.lower(): value for name, value in provider.headers.items()}
    key_header = endpoint.vendor.key_header
    if endpoint.api == "anthropic-messages":
        key_header, headers = "x-api-key", _ANTHROPIC_VERSION | headers
    if key_header := provider.api_key_header.lower() or key_header:
        headers |= {key_header: key} if key else {}
    elif key:
        headers["authorization"] = f"Bearer {key}"
    return Upstream(endpoint.url_of(PATHS[endpoint.api]), key, headers)


def _key(snapshot: Snapshot, provider: ProviderSettings | None) -> str:
    return (snapshot.credential(provider.token_env) if provider else snapshot.model_key) or ""


def _shares_key(one: ProviderSettings, other: ProviderSettings) -> bool:
    return one == other or (one.token_env == other.token_env and origin_of(one.base_url) == origin_of(other.base_url))


def why_unreachable(upstream: Upstream, error: Exception) -> str:
    """aiohttp's own words can hold the proxy's URL, password and all."""
    if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
        return Phrase("provider.notHttp", "Its URL, its key or the proxy's URL cannot be used in HTTP.")
    return phrase_of(connection_failure(URL(upstream.url), error))


@lru_cache(64)
def proxy_for(url: str) -> str | None:
    """Cached, as reading the environment would slow every model call."""
    return proxies.proxy_for(URL(url))
