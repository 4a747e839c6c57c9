"""How a model's context window is divided between the preset, the history and the reply."""

from .vendors import Endpoint

BYTES_PER_TOKEN = 4  # as DSH estimates
CLIENT_MARGIN = 4096  # what DSH's client leaves unused of any window, and so what is added to the one that it is told
MIN_HISTORY_TOKENS = 1500


class TooSmall(Exception):
    """The window cannot hold a conversation. The message is for the operator, and names the fix."""


def compaction_threshold(endpoint: Endpoint) -> int:
    """A request of more tokens is summarised first. The tenth that is kept back takes what one more step adds."""
    window = endpoint.context_window
    return min(window - endpoint.max_tokens - window // 10, window * 8 // 10)


def compaction_config(endpoint: Endpoint) -> dict[str, int]:
    """For DSH's row `compaction-basic`, which by itself keeps 65,536 tokens back from any window."""
    threshold = max(compaction_threshold(endpoint), 6)
    return {
        "headroomTokens": max(0, endpoint.context_window + CLIENT_MARGIN - endpoint.max_tokens - threshold),
        "retainTokens": threshold // 6,
        "maxTokens": endpoint.max_tokens,
    }


def check_fit(endpoint: Endpoint, fixed_bytes: int) -> None:
    """`fixed_bytes` are the system prompt's and the tools', which no compaction shortens. Raises `TooSmall`."""
    fixed = fixed_bytes // BYTES_PER_TOKEN
    if compaction_threshold(endpoint) < (needed := fixed + MIN_HISTORY_TOKENS):
        enough = max((needed + endpoint.max_tokens) * 10 // 9, needed * 10 // 8) // 1024 * 1024 + 2048
        raise TooSmall(
            f"The agent's prompt and tools take about {fixed:,} tokens and a reply up to {endpoint.max_tokens:,}, "
            f"which leaves no room for a conversation in a window of {endpoint.context_window:,}. Raise the "
            f"provider's contextWindow to {enough:,} if the model has that, lower its maxTokens, or use the preset "
            "`minimal`."
        )
