"""The `usage` of a provider's reply, in each way that one is written."""

from typing import Annotated

from msgspec import Meta, Struct

from dsh_a2a.cost import Tokens

_Count = Annotated[int, Meta(ge=0, le=2**32)] | None


class _InputDetails(Struct):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None


_NO_DETAILS = _InputDetails()


class StatedUsage(Struct):
    # Messages. Its three kinds of input do not overlap.
    input_tokens: _Count = None
    cache_read_input_tokens: _Count = None
    cache_creation_input_tokens: _Count = None
    output_tokens: _Count = None
    # Responses, whose `input_tokens` includes these.
    input_tokens_details: _InputDetails | None = None
    # Chat Completions, whose `prompt_tokens` is all the input.
    prompt_tokens: _Count = None
    prompt_tokens_details: _InputDetails | None = None
    prompt_cache_hit_tokens: _Count = None  # DeepSeek's
    completion_tokens: _Count = None
    total_tokens: _Count = None

    def input(self) -> Tokens:
        details = self.prompt_tokens_details or self.input_tokens_details or _NO_DETAILS
        cached = details.cached_tokens or self.prompt_cache_hit_tokens or self.cache_read_input_tokens or 0
        written = details.cache_write_tokens or self.cache_creation_input_tokens or 0
        whole = self.prompt_tokens or (self.input_tokens or 0) + (0 if self.input_tokens_details else cached + written)
        return Tokens(max(whole, cached + written), 0, cached, written)

    def output(self) -> int | None:
        """Reasoning is paid for as output. Some providers count it only in the total."""
        stated = self.completion_tokens if self.output_tokens is None else self.output_tokens
        if self.prompt_tokens and self.total_tokens:
            return max(stated or 0, self.total_tokens - self.prompt_tokens)
        return stated
