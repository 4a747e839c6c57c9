"""A model request from a jail, written anew from the fields that DSH sends.

So a repeated or misspelt key cannot mean one thing here and another upstream, and no provider's own field for another
model, a search or a server to call gets through. Messages are only skimmed: a slow pass would stall every peer.
"""

import msgspec
from msgspec import Raw, Struct

from dsh_a2a.dsh.spec import RuntimeSpec

MAX_TOOLS_BYTES = 4 << 20
MAX_OUTPUT_TOKENS = 256_000  # what DSH asks for
MIN_OUTPUT_TOKENS = 512

_NONE = Raw()


class Completion(Struct, omit_defaults=True):
    """In either dialect."""

    model: str
    messages: Raw
    stream: bool = False
    max_tokens: int | None = None
    system: Raw = _NONE
    tools: Raw = _NONE
    tool_choice: Raw = _NONE
    thinking: Raw = _NONE
    output_config: Raw = _NONE
    reasoning_effort: Raw = _NONE
    temperature: Raw = _NONE
    stop: Raw = _NONE
    stop_sequences: Raw = _NONE
    stream_options: Raw = _NONE

    @property
    def unseen_tokens(self) -> int:
        """The most that the provider may write before any of its reply shows."""
        asked = self.max_tokens or 0
        return 0 if self.stream else asked if 0 < asked < MAX_OUTPUT_TOKENS else MAX_OUTPUT_TOKENS


class _Tool(Struct):
    type: str = "custom"


class NotRelayed(Exception):
    pass


def read(body: bytes, spec: RuntimeSpec) -> Completion:
    try:
        completion = msgspec.json.decode(body, type=Completion)
        if len(completion.tools) > MAX_TOOLS_BYTES:
            raise NotRelayed(f"The tools' definitions may take at most {MAX_TOOLS_BYTES} bytes.")
        tools = msgspec.json.decode(completion.tools or b"null", type=list[_Tool] | None)
    except (ValueError, RecursionError):
        raise NotRelayed("The body is not a model request.") from None
    if completion.model != spec.model:
        raise NotRelayed(f"Only the model {spec.model} is relayed.")
    # DSH's OpenAI client asks for only what is left of the window, down to one token. In these words it is told that
    # the conversation does not fit, and makes room, where it would cut every later answer short.
    if spec.provider and 0 < (completion.max_tokens or 0) < min(spec.provider.max_tokens, MIN_OUTPUT_TOKENS):
        raise NotRelayed("The request leaves no room for an answer in the model's maximum context length.")
    # A tool that the provider runs, such as a web search, is a way out of the jail.
    provided = [tool.type for tool in tools or () if tool.type not in ("custom", "function")]
    if not all(spec.web_search and kind.startswith("web_search") for kind in provided):
        raise NotRelayed("Tools that the provider runs are not relayed.")
    return completion
