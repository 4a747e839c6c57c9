"""Writes server-sent events."""

# Both official clients choke on a named event or a data line that is not a frame.
KEEP_ALIVE = b": keep-alive\n\n"

# JSON allows these raw, but the official Python client splits lines at them.
_LINE_BREAKS = ((b"\xe2\x80\xa8", rb"\u2028"), (b"\xe2\x80\xa9", rb"\u2029"), (b"\xc2\x85", rb"\u0085"))


def events(frames: bytes, before: bytes = b"", after: bytes = b"") -> bytes:
    """One event for each line of JSON in `frames`, each wrapped in `before` and `after`."""
    opening, closing = b"data: " + before, after + b"\n\n"
    body = b"".join((opening, frames.replace(b"\n", closing + opening), closing))
    if not body.isascii():
        for raw, escaped in _LINE_BREAKS:
            body = body.replace(raw, escaped)
    return body
