"""The input tokens of a request whose provider has not counted them."""

import msgspec
from msgspec import Raw, Struct

from .window import BYTES_PER_TOKEN

IMAGE_TOKENS = 1600  # providers scale a large image down to about this many, however large its file is

_MAX_OBJECTS = 200_000  # to read more would stall every peer
_IMAGES = ("image", "image_url", "input_image")


class _Part(Struct):
    """A message or a part of one, in any dialect. A tool call's arguments are text, whatever they look like."""

    type: str = ""
    content: "list[_Part] | _Part | str | None" = None
    output: "list[_Part] | str | None" = None
    source: Raw = Raw()
    image_url: Raw = Raw()


class _Request(Struct):
    messages: list[_Part] = []
    input: list[_Part] | str = []


def estimate_input(request: bytes) -> int:
    images = _image_sizes(request)
    return (len(request) - sum(images)) // BYTES_PER_TOKEN + len(images) * IMAGE_TOKENS


def _image_sizes(request: bytes) -> list[int]:
    if b"base64" not in request or request.count(b"{") > _MAX_OBJECTS:
        return []
    try:
        read = msgspec.json.decode(request, type=_Request)
    except (ValueError, RecursionError):
        return []
    sizes: list[int] = []
    unread: list[object] = [read.messages, read.input]
    while unread:
        match unread.pop():
            case list(parts):
                unread += parts
            case _Part() as part if part.type in _IMAGES:
                sizes.append(len(part.source or part.image_url))
            case _Part() as part:
                unread += part.content, part.output
    return sizes
