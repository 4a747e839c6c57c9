"""How each vendor's endpoint departs from the API that it speaks, and what a provider's unset keys mean there."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from yarl import URL

from dsh_a2a.config.settings import ProviderSettings

Api = Literal["openai-completions", "openai-responses", "anthropic-messages"]

MESSAGES, COMPLETIONS, RESPONSES = "/messages", "/chat/completions", "/responses"
PATHS: dict[Api, str] = {
    "anthropic-messages": MESSAGES,
    "openai-completions": COMPLETIONS,
    "openai-responses": RESPONSES,
}


class Vendor(Struct, frozen=True):
    hosts: tuple[str, ...] = ()
    path: str = ""  # of its OpenAI-style API, for a base URL that has none
    key_header: str = ""  # for its OpenAI-style API, in place of a bearer token
    user_field: str = ""  # of an OpenAI-style request, by which it keeps users apart
    compat: Mapping[str, object] = {}  # for DSH's client of chat completions
    context_window: int = 32_768  # these two are what nearly all of its current models have
    max_tokens: int = 4096
    has_minute_quota: bool = False  # which it refuses in the words that others use for an empty account


_NEW_LIMIT = {"maxTokensField": "max_completion_tokens"}
_AZURE_HOSTS = ("*.openai.azure.*", "*.cognitiveservices.azure.com", "*.services.ai.azure.com", "*.azure-api.net")

VENDORS = {
    "openai": Vendor(
        ("api.openai.com", "*.api.openai.com"), "/v1", "", "safety_identifier", _NEW_LIMIT, 128_000, 16_384
    ),
    "azure": Vendor(_AZURE_HOSTS, "/openai/v1", "api-key", "user", _NEW_LIMIT, 128_000, 16_384),
    "anthropic": Vendor(("api.anthropic.com",), context_window=200_000, max_tokens=32_000),
    "gemini": Vendor(("generativelanguage.googleapis.com",), "/v1beta/openai", "", "", {}, 200_000, 32_768),
    "openrouter": Vendor(("openrouter.ai",), "/api/v1", "", "user", {"thinkingFormat": "openrouter"}, 128_000, 8192),
    "qwen": Vendor(
        ("dashscope*.aliyuncs.com", "*.maas.aliyuncs.com"),
        "/compatible-mode/v1",
        compat={"thinkingFormat": "qwen", "supportsReasoningEffort": False},
        context_window=128_000,
        max_tokens=8192,
        has_minute_quota=True,
    ),
    "deepseek": Vendor(
        ("api.deepseek.com",),
        user_field="user_id",
        compat={"thinkingFormat": "deepseek", "requiresReasoningContentOnAssistantMessages": True},
        context_window=128_000,
        max_tokens=32_000,
    ),
    "vllm": Vendor(path="/v1", user_field="cache_salt"),
    "other": Vendor(),
}


class Endpoint(Struct, frozen=True):
    """A provider's settings, with nothing left to choose."""

    vendor_name: str
    api: Api
    base_url: URL
    context_window: int
    max_tokens: int

    @property
    def vendor(self) -> Vendor:
        return VENDORS[self.vendor_name]

    def url_of(self, path: str) -> str:
        return str(self.base_url.with_path(self.base_url.raw_path.rstrip("/") + path, encoded=True, keep_query=True))


def endpoint_of(provider: ProviderSettings) -> Endpoint:
    return _endpoint(provider.base_url, provider.vendor, provider.api, provider.context_window, provider.max_tokens)


@lru_cache(64)
def _endpoint(base_url: str, name: str, api: Api | Literal["auto"], window: int | None, reply: int | None) -> Endpoint:
    url = URL(base_url).with_fragment(None)
    name = _vendor_at(url) if name == "auto" else name
    vendor, path = VENDORS[name], url.raw_path.rstrip("/")
    # Some consoles show the whole URL of a call.
    named = next((each for each, ending in PATHS.items() if path.endswith(ending)), None)
    if named:
        path = path.removesuffix(PATHS[named])
    if api == "auto":
        is_anthropic = path.endswith("/anthropic") or (name == "anthropic" and not path)
        api = named or ("anthropic-messages" if is_anthropic else "openai-completions")
    if api == "anthropic-messages":
        path = path.removesuffix("/v1") + "/v1"
    if name == "azure" and path in ("", "/openai") and not named:
        # The resource's URL leads to the API that has no dated versions.
        url, path = url.without_query_params("api-version"), ""
    url = url.with_path(path or vendor.path or "/", encoded=True, keep_query=True)
    window = window or vendor.context_window
    return Endpoint(name, api, url, window, reply or max(1, min(vendor.max_tokens, window // 4)))


def _vendor_at(url: URL) -> str:
    for name, vendor in VENDORS.items():
        if any(fnmatchcase(url.host or "", pattern) for pattern in vendor.hosts):
            return name
    return "azure" if "api-version" in url.query else "other"
