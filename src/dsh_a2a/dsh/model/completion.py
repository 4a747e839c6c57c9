"""A model request from a jail, written anew from the fields that DSH sends.

So a repeated or misspelt key cannot mean one thing here and another upstream, and no provider's own field for another
model, a search or a server to call gets through. Messages are only skimmed: a slow pass would stall every peer.
"""

import msgspec
from msgspec import Raw, Struct

from dsh_a2a.dsh.spec import RuntimeSpec

from . import gemini, window
from .vendors import Endpoint, endpoint_of

MAX_TOOLS_BYTES = 4 << 20
MAX_OUTPUT_TOKENS = 256_000  # what DSH asks for
MIN_OUTPUT_TOKENS = 512

_NONE = Raw()
_PLAIN_BLOCKS = frozenset(
    {
        *("", "message", "text", "input_text", "output_text", "refusal", "image", "image_url", "input_image"),
        *("tool_use", "tool_result", "function_call", "function_call_output"),
        *("thinking", "redacted_thinking", "reasoning", "reasoning_text"),
    }
)


class Completion(Struct, omit_defaults=True):
    """In any of the APIs."""

    model: str
    messages: Raw = _NONE
    input: Raw = _NONE
    stream: bool = False
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    system: Raw = _NONE
    tools: Raw = _NONE
    tool_choice: Raw = _NONE
    thinking: Raw = _NONE
    enable_thinking: Raw = _NONE
    output_config: Raw = _NONE
    reasoning: Raw = _NONE
    reasoning_effort: Raw = _NONE
    temperature: Raw = _NONE
    stop: Raw = _NONE
    stop_sequences: Raw = _NONE
    stream_options: Raw = _NONE

    @property
    def reply_tokens(self) -> int:
        return max(self.max_tokens or 0, self.max_completion_tokens or 0, self.max_output_tokens or 0)

    @property
    def unseen_tokens(self) -> int:
        """The most that the provider may write before any of its reply shows."""
        asked = self.reply_tokens
        return 0 if self.stream else asked if 0 < asked < MAX_OUTPUT_TOKENS else MAX_OUTPUT_TOKENS


class _Tool(Struct):
    type: str = "custom"


class _Image(Struct):
    type: str = ""
    url: str = ""


class _Block(Struct):
    """A message, or a part of one."""

    type: str = ""
    role: str = ""
    text: Raw = _NONE
    content: "str | list[_Block] | None" = None
    output: "str | list[_Block] | None" = None
    source: _Image | None = None
    image_url: str | _Image | None = None
    file_id: str | None = None

    def is_self_contained(self) -> bool:
        url = self.image_url.url if isinstance(self.image_url, _Image) else self.image_url
        if self.type not in _PLAIN_BLOCKS or self.file_id or (url is not None and not url.startswith("data:")):
            return False
        if self.source and self.source.type != "base64":
            return False
        lists = (each for each in (self.content, self.output) if isinstance(each, list))
        return all(block.is_self_contained() for blocks in lists for block in blocks)


class NotRelayed(Exception):
    pass


def read(body: bytes, spec: RuntimeSpec) -> Completion:
    """Raises `NotRelayed`, or `window.TooSmall`."""
    try:
        completion = msgspec.json.decode(body, type=Completion)
        if len(completion.tools) > MAX_TOOLS_BYTES:
            raise NotRelayed(f"The tools' definitions may take at most {MAX_TOOLS_BYTES} bytes.")
        tools = msgspec.json.decode(completion.tools or b"null", type=list[_Tool] | None)
        if completion.model != spec.model:
            raise NotRelayed(f"Only the model {spec.model} is relayed.")
        if spec.provider:
            _adapt(completion, endpoint_of(spec.provider))
    except (ValueError, RecursionError):
        raise NotRelayed("The body is not a model request.") from None
    # A tool that the provider runs, such as a web search, is a way out of the jail.
    provided = [tool.type for tool in tools or () if tool.type not in ("custom", "function")]
    if not all(spec.web_search and kind.startswith("web_search") for kind in provided):
        raise NotRelayed("Tools that the provider runs are not relayed.")
    return completion


def _adapt(completion: Completion, endpoint: Endpoint) -> None:
    if endpoint.api == "openai-responses":
        completion.messages = _NONE
    else:
        completion.input = _NONE
    messages = msgspec.json.decode(completion.messages or completion.input, type=list[_Block])
    # So is a URL that the provider would fetch, and an id can name what the account has stored for someone else.
    if not all(message.is_self_contained() for message in messages):
        raise NotRelayed("Only text, tool calls and inline images are relayed.")
    prompt = messages[0].content if messages and messages[0].role in ("system", "developer") else ""
    prompt_size = sum(len(part.text) for part in prompt) if isinstance(prompt, list) else len(prompt or "")
    window.check_fit(endpoint, len(completion.tools) + len(completion.system) + prompt_size)
    # DSH's client asks for only what is left of the window, down to one token, and would cut every later answer short.
    if 0 < completion.reply_tokens < max(min(endpoint.max_tokens, MIN_OUTPUT_TOKENS), endpoint.max_tokens // 2):
        raise NotRelayed(window.NO_ROOM)
    if endpoint.vendor_name == "gemini":
        completion.messages = gemini.with_signatures(completion.messages)


def write(completion: Completion, spec: RuntimeSpec, user: str) -> bytes:
    """`user` stands for the peer. The fields that are added here are ones that a jail may not set."""
    endpoint, added = spec.provider and endpoint_of(spec.provider), dict[str, object]()
    if not endpoint or endpoint.api == "anthropic-messages":
        added["metadata"] = {"user_id": user}
    elif field := endpoint.vendor.user_field:
        added[field] = user
    if endpoint and endpoint.api == "openai-responses":
        added["store"] = False
        # With nothing stored, a model's reasoning can only be given back as the ciphertext that this asks for.
        if not spec.model.startswith(("gpt-3", "gpt-4")):
            added["include"] = ["reasoning.encrypted_content"]
    body = msgspec.json.encode(completion)
    return b",".join((memoryview(body)[:-1], msgspec.json.encode(added)[1:])) if added else body
