"""Requests that are wrong. Each is small: the probe looks for a clear error, and does not load the server."""

from typing import Any

from dsh_a2a.probe.checks import Group, expect
from dsh_a2a.probe.interface import HTTP_JSON, JSONRPC, Interface, answer_in, expect_invalid
from dsh_a2a.probe.reply import Envelope, Reply
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import SendMessageRequest

MALFORMED = Group[Interface]("malformed")

_INVALID = Fault.INVALID_REQUEST
# A title, what to change in a good envelope (None takes a member out), and the errors that are right.
_ENVELOPES: list[tuple[str, dict[str, Any], tuple[Fault, ...]]] = [
    ("An envelope with no method is an invalid request", {"method": None}, (_INVALID,)),
    ("An envelope for JSON-RPC 1.0 is an invalid request", {"jsonrpc": "1.0"}, (_INVALID,)),
    ("An unknown method is not found", {"method": "NoSuchMethod"}, (Fault.METHOD_NOT_FOUND,)),
    ("Parameters that are not an object are invalid", {"params": "text"}, (Fault.INVALID_PARAMS, _INVALID)),
    ("GetTask with no id is invalid", {"params": {}}, (Fault.INVALID_PARAMS,)),
]
# The same for a message. The spec only recommends checking for required fields (§5.7).
_MESSAGES: list[tuple[str, dict[str, Any], bool]] = [
    ("A message whose parts are not a list is invalid", {"parts": 7}, False),
    ("A part with both text and raw is invalid", {"parts": [{"text": "a", "raw": "YQ=="}]}, False),
    ("A message with no parts is invalid", {"parts": []}, True),
    ("A message with no messageId is invalid", {"messageId": None}, True),
    ("A message with no role is invalid", {"role": None}, True),
    ("A part with no content is invalid", {"parts": [{}]}, True),
    ("Bytes that are not base64 are invalid", {"parts": [{"raw": "!!!"}]}, True),
]


def _changed(good: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in (good | changes).items() if value is not None}


def _message(interface: Interface, changes: dict[str, Any]) -> dict[str, Any]:
    return _changed({"messageId": new_id(), "role": "ROLE_USER", "parts": [{"text": interface.options.text}]}, changes)


async def _post(interface: Interface, body: bytes) -> Reply:
    """To where messages go."""
    _, url, _ = interface.writer.write(OPERATIONS["SendMessage"], SendMessageRequest(interface.message()))
    return await interface.raw("POST", url, body, Envelope(None) if interface.binding == JSONRPC else None)


async def _post_envelope(interface: Interface, changes: dict[str, Any]) -> Reply:
    params = {"id": new_id()} | ({"tenant": interface.writer.tenant} if interface.writer.tenant else {})
    envelope = _changed({"jsonrpc": "2.0", "id": 7, "method": "GetTask", "params": params}, changes)
    return await interface.raw("POST", interface.url, codec.encode(envelope), Envelope(envelope["id"]))


@MALFORMED.check("9.5", "A body that is not JSON is a parse error")
async def _(interface: Interface) -> None:
    (await _post(interface, b'{"message": ')).expect_fault(Fault.PARSE_ERROR)


@MALFORMED.check("9.5", "A body that is not UTF-8 is a parse error", advice=True)
async def _(interface: Interface) -> None:
    (await _post(interface, b'{"message": "\xff\xfe"}')).expect_fault(Fault.PARSE_ERROR, _INVALID)


@MALFORMED.check("9.5", "A body that is not an object is an invalid request")
async def _(interface: Interface) -> None:
    (await _post(interface, b"[]")).expect_fault(_INVALID)


def _add_envelope_check(title: str, changes: dict[str, Any], faults: tuple[Fault, ...]) -> None:
    @MALFORMED.check("9.5", title, binding=JSONRPC)
    async def _(interface: Interface) -> None:
        (await _post_envelope(interface, changes)).expect_fault(*faults)


def _add_message_check(title: str, changes: dict[str, Any], advice: bool) -> None:
    @MALFORMED.check("5.7" if advice else "3.3.2", title, advice=advice)
    async def _(interface: Interface) -> None:
        expect_invalid(await interface.send(_message(interface, changes)))


for _envelope in _ENVELOPES:
    _add_envelope_check(*_envelope)
for _row in _MESSAGES:
    _add_message_check(*_row)


@MALFORMED.check("9.3", "An id that is a string comes back as that string", binding=JSONRPC)
async def _(interface: Interface) -> None:
    (await _post_envelope(interface, {"id": "7"})).expect_fault(Fault.TASK_NOT_FOUND)


@MALFORMED.check("11.3", "An unknown path is not served", binding=HTTP_JSON)
async def _(interface: Interface) -> None:
    reply = await interface.raw("POST", interface.url / "message:unknown", b"{}")
    expect(300 <= reply.status < 500, f"It got {reply}")


@MALFORMED.check("5.7", "An unknown field is ignored", advice=True)
async def _(interface: Interface) -> None:
    answer_in(await interface.send(_message(interface, {"fieldOfALaterVersion": True})))
