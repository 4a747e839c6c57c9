"""How a model's context window is divided between the preset, the history and the reply."""

from dsh_a2a.i18n import Phrase

from .vendors import Endpoint

BYTES_PER_TOKEN = 4  # as DSH estimates
MIN_HISTORY_TOKENS = 1500
# In these words DSH is told that the conversation does not fit, and it then makes room.
NO_ROOM = "The request leaves no room for an answer in the model's maximum context length."

_CLIENT_MARGIN = 4096  # what DSH's client leaves unused of any window


class TooSmall(Exception):
    """The window cannot hold a conversation. The message is for the operator, and names the fix."""


class Overflow(Exception):
    """A server took a request that does not fit, and cut it or its reply."""


def for_client(endpoint: Endpoint) -> int:
    """The window that DSH is told of.

    Its client shortens a reply by a guess of 3.5 characters a token, while compaction goes by the provider's counts.
    Prose has up to 5, so with the true window the client would find it full first, and leave no room for a summary.
    """
    return endpoint.context_window * 10 // 7 + _CLIENT_MARGIN


def compaction_threshold(endpoint: Endpoint) -> int:
    """A request of more tokens is summarised first. The tenth that is kept back takes what one more step adds."""
    window = endpoint.context_window
    return min(window - endpoint.max_tokens - window // 10, window * 8 // 10)


def compaction_config(endpoint: Endpoint) -> dict[str, int]:
    """For DSH's row `compaction-basic`, which by itself keeps 65,536 tokens back from any window."""
    threshold = max(compaction_threshold(endpoint), 6)
    return {
        "headroomTokens": max(0, for_client(endpoint) - endpoint.max_tokens - threshold),
        "retainTokens": threshold // 6,
        "maxTokens": endpoint.max_tokens,
    }


def check_fit(endpoint: Endpoint, fixed_bytes: int) -> None:
    """`fixed_bytes` are the system prompt's and the tools', which no compaction shortens. Raises `TooSmall`."""
    fixed = fixed_bytes // BYTES_PER_TOKEN
    if compaction_threshold(endpoint) < (needed := fixed + MIN_HISTORY_TOKENS):
        enough = max((needed + endpoint.max_tokens) * 10 // 9, needed * 10 // 8) // 1024 * 1024 + 2048
        raise TooSmall(
            Phrase(
                "provider.presetTooLarge",
                "The agent's prompt and tools take about {fixed} tokens and a reply up to {reply}, which leaves no "
                "room for a conversation in a window of {window}. Raise the provider's contextWindow to {enough} if "
                "the model has that, lower its maxTokens, or use the preset `minimal`.",
                fixed=f"{fixed:,}",
                reply=f"{endpoint.max_tokens:,}",
                window=f"{endpoint.context_window:,}",
                enough=f"{enough:,}",
            )
        )
