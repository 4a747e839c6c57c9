"""Gemini signs the first tool call of each step, and refuses a conversation that comes back without the signatures.

DSH's client drops the field that holds them, but keeps OpenRouter's `reasoning_details` in the session's log. So a
signature is moved there on its way to DSH and back on its way out, and outlasts a restart like the rest of the step.
"""

from typing import Any

import msgspec
from msgspec import Raw

_UNSIGNED = "skip_thought_signature_validator"  # what Google documents for a step that Gemini did not write
_DETAIL = "reasoning.encrypted"


class _Function(msgspec.Struct):
    name: str | None = None


class _Signature(msgspec.Struct):
    thought_signature: str = ""


class _Extra(msgspec.Struct):
    google: _Signature | None = None


class _Call(msgspec.Struct):
    function: _Function | None = None
    extra_content: _Extra | None = None


class _Detail(msgspec.Struct):
    type: str = ""
    data: str = ""


def with_signatures(messages: Raw) -> Raw:
    """Raises `ValueError` for what is not a list of messages."""
    signed = msgspec.json.decode(messages, type=list[dict[str, Any]])
    for message in signed:
        details = msgspec.convert(message.pop("reasoning_details", []), list[_Detail])
        if calls := msgspec.convert(message.get("tool_calls") or [], list[dict[str, Any]]):
            signature = next((each.data for each in details if each.type == _DETAIL), _UNSIGNED)
            message["tool_calls"] = [
                calls[0] | {"extra_content": {"google": {"thought_signature": signature}}},
                *calls[1:],
            ]
    return Raw(msgspec.json.encode(signed))


class ReplyRewriter:
    """For one reply. It also numbers the calls, which Gemini sends with no index, or all with the same."""

    def __init__(self) -> None:
        self._calls = 0

    async def __call__(self, data: bytes) -> bytes:
        if b'"tool_calls"' not in data:
            return data
        try:
            frame = msgspec.json.decode(data)
            delta = frame["choices"][0]["delta"]
            for written in delta["tool_calls"]:
                call = msgspec.convert(written, _Call)
                self._calls += bool(call.function and call.function.name)
                written["index"] = self._calls - 1
                if (extra := call.extra_content) and extra.google and extra.google.thought_signature:
                    delta["reasoning_details"] = [{"type": _DETAIL, "data": extra.google.thought_signature}]
        except (ValueError, LookupError, TypeError):
            return data  # it holds no call
        return msgspec.json.encode(frame)
