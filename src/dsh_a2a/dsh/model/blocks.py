"""The messages of a model request and their parts, in any of the APIs. They are only skimmed: a slow pass would stall
every peer. A tool call's arguments are not looked into, as they are text whatever they look like.
"""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

_PLAIN = frozenset(
    {
        *("", "message", "text", "input_text", "output_text", "refusal", "image", "image_url", "input_image"),
        *("tool_use", "tool_result", "tool_addition", "tool_removal", "function_call", "function_call_output"),
        *("thinking", "redacted_thinking", "reasoning", "reasoning_text"),
    }
)


class _Image(Struct):
    type: str = ""
    url: str = ""
    data: Raw = Raw()


class Block(Struct, gc=False):
    """A message, or a part of one."""

    type: str = ""
    role: str = ""
    text: Raw = Raw()
    content: "str | list[Block] | None" = None
    output: "str | list[Block] | None" = None
    source: _Image | None = None
    image_url: str | _Image | None = None
    file_id: str | None = None
    audio_url: Raw = Raw()  # vLLM fetches these two even from a part of no type, or of another
    video_url: Raw = Raw()

    @property
    def _url(self) -> str | None:
        return self.image_url.url if isinstance(self.image_url, _Image) else self.image_url

    @property
    def image_bytes(self) -> int:
        """0 for what is not an image."""
        return len(self.source.data if self.source else self._url or "")

    @property
    def is_self_contained(self) -> bool:
        """Whether the provider needs to fetch nothing for it, and to look nothing up. Its parts are not considered."""
        if self.type not in _PLAIN or self.file_id or self.audio_url or self.video_url:
            return False
        if self.source and self.source.type != "base64":
            return False
        return self._url is None or self._url.startswith("data:")


def read(messages: Raw) -> list[Block]:
    """Raises `ValueError` or `RecursionError`."""
    return msgspec.json.decode(messages, type=list[Block])


def walk(messages: list[Block]) -> Iterator[Block]:
    """The messages and all their parts, in no order."""
    unread = messages.copy()
    while unread:
        yield (block := unread.pop())
        for parts in (block.content, block.output):
            if isinstance(parts, list):
                unread += parts
