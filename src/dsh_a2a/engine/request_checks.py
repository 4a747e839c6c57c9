"""What a request must satisfy beyond its types."""

import base64
import re
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError, Fault, invalid, task_not_found
from dsh_a2a.protocol.time_and_ids import parse_timestamp
from dsh_a2a.protocol.types import ListTasksRequest, Message, Role, SendMessageRequest, TaskState
from dsh_a2a.store.list_tasks import Cursor, Query
from dsh_a2a.store.records import RunParameters

from .caller import Caller

MAX_ID_LENGTH = 256
MAX_PARTS = 1000
DEFAULT_PAGE_SIZE = 50
MAX_PAGE_SIZE = 100

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def _is_fit(identifier: str) -> bool:
    return len(identifier) <= MAX_ID_LENGTH and (identifier.isprintable() or not _CONTROL.search(identifier))


def check_id(field: str, identifier: str) -> None:
    if not _is_fit(identifier):
        raise invalid(field, f"must have at most {MAX_ID_LENGTH} characters, and no control characters")


def task_id(field: str, identifier: str) -> str:
    if not identifier:
        raise invalid(field, "is required")
    if not _is_fit(identifier):
        raise task_not_found()
    return identifier


def history_length(length: int | None) -> int | None:
    if length is not None and length < 0:
        raise invalid("historyLength", "cannot be negative")
    return length


def check_message(message: Message) -> None:
    if not message.message_id:
        raise invalid("message.messageId", "is required")
    check_id("message.messageId", message.message_id)
    if message.role is not Role.USER:
        raise invalid("message.role", "must be ROLE_USER")
    if len(message.parts) > MAX_PARTS:
        raise invalid("message.parts", f"has more than {MAX_PARTS} parts")
    for part in message.parts:
        if part.text is None or part.filename or (part.text and not part.text.isspace()):
            break
    else:
        raise A2AError(
            Fault.INVALID_PARAMS,
            Phrase("message.empty", "message.parts is empty: send some text, data or a file."),
            field="message.parts",
        )
    if message.context_id:
        check_id("message.contextId", message.context_id)
    if message.task_id:
        task_id("message.taskId", message.task_id)


def check_media_types(message: Message, accepted: list[str]) -> None:
    for part in message.parts:
        implied = (
            "text/plain" if part.text is not None else "application/json" if part.data is not msgspec.UNSET else ""
        )
        media_type = (part.media_type or implied or "application/octet-stream").partition(";")[0].strip().lower()
        if not any(fnmatchcase(media_type, pattern.lower()) for pattern in accepted):
            problem = Phrase(
                "message.mediaType",
                "This agent does not take {given}. It takes {accepted}.",
                given=repr(media_type[:100]),
                accepted=accepted,
            )
            raise A2AError(Fault.CONTENT_TYPE_NOT_SUPPORTED, problem)


def parameters(caller: Caller, request: SendMessageRequest) -> RunParameters:
    found = RunParameters(caller.endpoint)
    if request.metadata or request.message.metadata:
        metadata = (request.metadata or {}) | (request.message.metadata or {})
        found.skill, found.ref, found.hops = _skill(metadata), _ref(metadata), _hops(metadata)
    if caller.extensions:
        found.extensions = caller.active_extensions()
    if caller.traceparent and _TRACEPARENT.fullmatch(caller.traceparent):
        found.traceparent = caller.traceparent
        if len(caller.tracestate) <= 512 and caller.tracestate.isascii() and caller.tracestate.isprintable():
            found.tracestate = caller.tracestate
    return found


def _skill(metadata: dict[str, Any]) -> str:
    skill = metadata.get("skill")
    if not isinstance(skill, str | None):
        raise invalid("message.metadata.skill", "must be the id of a skill on the card")
    return skill or ""


def _ref(metadata: dict[str, Any]) -> str:
    """Any value is let in, since the key may mean something else to an agent that has no repositories."""
    ref = metadata.get("ref")
    return "" if ref is None else ref[:1024] if isinstance(ref, str) else "<not a string>"


def _hops(metadata: dict[str, Any]) -> int:
    ours = metadata.get("dsh")
    hops = ours.get("hops", 0) if isinstance(ours, dict) else 0
    # Protobuf turns every number into a float.
    if isinstance(hops, bool) or not isinstance(hops, int | float) or hops != int(hops) or not 0 <= hops < 2**31:
        raise invalid("message.metadata.dsh.hops", "must be a whole number that is not negative")
    return int(hops)


def page_token(cursor: Cursor | None) -> bytes:
    return base64.urlsafe_b64encode(codec.encode(cursor)) if cursor else b""


def _cursor(token: str) -> Cursor:
    try:
        cursor = codec.load(base64.urlsafe_b64decode(token[:200]), Cursor)
        if 0 <= cursor.updated < 2**62 and _is_fit(cursor.task_id) and page_token(cursor).decode() == token:
            return cursor
    except (ValueError, msgspec.DecodeError):
        pass
    raise invalid("pageToken", "is not one that this server issued")


def query(request: ListTasksRequest) -> Query:
    size = DEFAULT_PAGE_SIZE if request.page_size is None else request.page_size
    if not 1 <= size <= MAX_PAGE_SIZE:
        raise invalid("pageSize", f"must be from 1 to {MAX_PAGE_SIZE}")
    check_id("contextId", request.context_id)
    try:
        since = parse_timestamp(request.status_timestamp_after) if request.status_timestamp_after else 0
    except ValueError:
        raise invalid("statusTimestampAfter", "must be a time with its zone, like 2027-01-31T09:00:00Z") from None
    return Query(
        request.context_id,
        None if request.status is TaskState.UNSPECIFIED else request.status,
        since,
        _cursor(request.page_token) if request.page_token else None,
        size,
        history_length(request.history_length),
        request.include_artifacts,
    )
