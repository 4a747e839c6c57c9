"""The rows that point DSH's own client for each API at the relay."""

import re

from dsh_a2a.config.settings import ProviderSettings
from dsh_a2a.dsh.model import window
from dsh_a2a.dsh.model.vendors import Endpoint, endpoint_of
from dsh_a2a.dsh.profile.rows import Row
from dsh_a2a.dsh.spec import RuntimeSpec

PROVIDER = "a2a"  # DSH's name for any provider but DeepSeek

_DEFAULTS = ProviderSettings("")
_MAX_TIMER_MS = 2**31 - 1
# A silent model is left out, since six waits for it would take most of a task's time. The host tries it once more.
_RETRIED = ["EMPTY_RESPONSE", "RATE_LIMIT", "SERVER", "TRANSPORT", "STREAM_CLOSED"]
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?")


def for_spec(spec: RuntimeSpec, relay_url: str, patches: list[Row]) -> list[Row]:
    """A key that the operator's `patches` give DeepSeek's row keeps its value."""
    if provider := spec.provider:
        return [{"id": "llm-pi-ai", "config": {"providers": {PROVIDER: _route(provider, spec.model, relay_url)}}}]
    theirs = [patch["config"] for patch in patches if patch.get("id") == "llm-deepseek" and patch.get("config")]
    search = {"apiKeyEnv": "DEEPSEEK_API_KEY", "baseURL": f"{relay_url}/v1", "model": spec.model}
    return [
        {"id": "llm-deepseek", "config": _patience(_DEFAULTS) | (theirs[-1] if theirs else {})},
        {"id": "web-search-deepseek", "config": search},
        {"id": "llm-pi-ai", "disabled": True},
    ]


def _patience(provider: ProviderSettings) -> Row:
    return {
        "streamIdleTimeoutMs": min(provider.timeout_ms, _MAX_TIMER_MS),
        "retryPolicy": {"mode": "normal", "maxRetries": provider.max_retries, "retryableCodes": _RETRIED},
    }


def _route(provider: ProviderSettings, name: str, relay_url: str) -> Row:
    endpoint = endpoint_of(provider)
    model: Row = {
        "id": name,
        "contextWindow": window.for_client(endpoint),
        "maxTokens": endpoint.max_tokens,
        "input": ["text", "image"] if provider.images else ["text"],
    }
    route = _patience(provider) | {
        "timeoutMs": _MAX_TIMER_MS,  # the vendors' SDKs would give up after ten minutes
        "api": endpoint.api,
        "baseURL": relay_url if endpoint.api == "anthropic-messages" else f"{relay_url}/v1",
        "apiKeyEnv": "DEEPSEEK_API_KEY",
        "compat": _compat(endpoint, name),
        "models": [model],
    }
    if (effort := provider.reasoning_effort) != "auto":
        level = "off" if effort == "none" else effort
        model["reasoningEfforts"], route["reasoning"] = {"high": "high", level: effort}, level
    elif endpoint.vendor_name == "deepseek":
        # It thinks unasked. The client gives each step the `reasoning_content` that it requires only if told so.
        model["reasoningEfforts"] = {"high": "high"}
    return route


def _compat(endpoint: Endpoint, model: str) -> Row:
    match endpoint.api:
        case "anthropic-messages":
            # Up to Claude 4.5 thinking takes a budget of tokens, which later models refuse.
            version = _CLAUDE.search(model)
            is_adaptive = (int(version[1]), int(version[2] or 0)) >= (4, 6) if version else "claude" in model
            return {"forceAdaptiveThinking": is_adaptive}
        case "openai-responses":
            # The client then sends `strict: false`, without which the model must fill in every optional argument.
            return {"supportsStrictMode": True}
        case "openai-completions":
            compat: Row = {"supportsDeveloperRole": False, "supportsStore": False, "maxTokensField": "max_tokens"}
            if endpoint.vendor_name == "openrouter" and model.startswith("anthropic/"):
                compat["cacheControlFormat"] = "anthropic"  # these models cache only what a request marks
            return compat | dict(endpoint.vendor.compat)
