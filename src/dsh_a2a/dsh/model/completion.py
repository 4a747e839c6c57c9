"""A model request from a jail, written anew from the fields that DSH sends.

So a repeated or misspelt key cannot mean one thing here and another upstream, and no provider's own field for another
model, a search or a server to call gets through.
"""

import msgspec
from msgspec import Raw, Struct

from dsh_a2a.dsh.spec import RuntimeSpec
from dsh_a2a.protocol.codec import has_more_values

from . import blocks, gemini, window
from .vendors import Endpoint, endpoint_of

MAX_TOOLS_BYTES = 4 << 20
MAX_VALUES = 500_000
MAX_OUTPUT_TOKENS = 256_000  # what DSH asks for
MIN_OUTPUT_TOKENS = 512
IMAGE_TOKENS = 1600  # providers scale a large image down to about this many, however large its file is

_NONE = Raw()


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


class Checked(Struct):
    completion: Completion
    input_tokens: int  # an estimate, for a provider that does not count them
    is_search: bool


class NotRelayed(Exception):
    pass


def read(body: bytes, spec: RuntimeSpec) -> Checked:
    """Raises `NotRelayed`, or `window.TooSmall`."""
    endpoint = spec.provider and endpoint_of(spec.provider)
    try:
        completion = msgspec.json.decode(body, type=Completion)
        if completion.model != spec.model:
            raise NotRelayed(f"Only the model {spec.model} is relayed.")
        is_search = _has_search(completion.tools, spec)
        if has_more_values(body, MAX_VALUES):
            raise NotRelayed(window.NO_ROOM)
        if endpoint and endpoint.api == "openai-responses":
            completion.messages = _NONE
        else:
            completion.input = _NONE
        messages = blocks.read(completion.messages or completion.input)
        images = _image_sizes(messages)
        if endpoint:
            _adapt(completion, endpoint, messages)
    except (ValueError, RecursionError):
        raise NotRelayed("The body is not a model request.") from None
    input_tokens = (len(body) - sum(images)) // window.BYTES_PER_TOKEN + len(images) * IMAGE_TOKENS
    return Checked(completion, input_tokens, is_search)


def _has_search(tools: Raw, spec: RuntimeSpec) -> bool:
    """Refuses a search that is not allowed, and any other tool that the provider runs: each leads out of the jail."""
    if len(tools) > MAX_TOOLS_BYTES:
        raise NotRelayed(f"The tools' definitions may take at most {MAX_TOOLS_BYTES} bytes.")
    kinds = {tool.type for tool in msgspec.json.decode(tools or b"null", type=list[_Tool] | None) or ()}
    provided = kinds - {"custom", "function"}
    if not all(spec.web_search and kind.startswith("web_search") for kind in provided):
        raise NotRelayed("Tools that the provider runs are not relayed.")
    return bool(provided)


def _image_sizes(messages: list[blocks.Block]) -> list[int]:
    """Refuses a URL that the provider would fetch, and an id, which can name what someone else has stored there."""
    sizes = []
    for block in blocks.walk(messages):
        if not block.is_self_contained:
            raise NotRelayed("Only text, tool calls and inline images are relayed.")
        if size := block.image_bytes:
            sizes.append(size)
    return sizes


def _adapt(completion: Completion, endpoint: Endpoint, messages: list[blocks.Block]) -> None:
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
