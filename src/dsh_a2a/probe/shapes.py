"""Reads a server's JSON as the wire types, with none of the tolerance that would hide its mistakes."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from msgspec import inspect

from dsh_a2a.protocol import codec, types
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.time_and_ids import parse_timestamp

from .checks import Mismatch, expect, quote

T = TypeVar("T")

# Fields that a2a.proto marks REQUIRED, which must be set and not empty (§5.7).
_REQUIRED: dict[type, str] = {
    types.AgentCard: "name description version supportedInterfaces defaultInputModes defaultOutputModes skills",
    types.AgentCardSignature: "protected signature",
    types.AgentInterface: "url protocolBinding protocolVersion",
    types.AgentProvider: "organization url",
    types.AgentSkill: "id name description tags",
    types.Artifact: "artifactId parts",
    types.Message: "messageId role parts",
    types.Task: "id status",
    types.TaskArtifactUpdateEvent: "taskId contextId artifact",
    types.TaskPushNotificationConfig: "url",
    types.TaskStatus: "state",
    types.TaskStatusUpdateEvent: "taskId contextId status",
}
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z")

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def read(value: Any, shape: type[T], strays: set[str]) -> T:
    """Raises `Mismatch`. The names of fields that A2A 1.0 does not have are added to `strays`."""
    known = _known(value, _type_info(shape), shape.__name__, strays)
    try:
        return codec.convert(known, shape)
    except A2AError as error:
        raise Mismatch(f"Not a valid {shape.__name__}. {error.message}") from None


def _known(value: Any, kind: inspect.Type, path: str, strays: set[str]) -> Any:
    match kind, value:
        case inspect.UnionType(types=members), _:
            return _known(value, members[0], path, strays)
        case inspect.StructType() as struct, dict():
            return _fields(value, struct, path, strays)
        case inspect.ListType(item_type=item_kind), list():
            return [_known(item, item_kind, f"{path}[{index}]", strays) for index, item in enumerate(value)]
        case inspect.EnumType(cls=enum), _:
            names = [member.value for member in enum][1:]  # the first means unset
            expect(value in names, f"{path} is {quote(value)}, not a name such as {names[0]} (§5.5).")
        case inspect.BoolType(), _:
            expect(isinstance(value, bool), f"{path} is {quote(value)}, not true or false.")
    return value


def _fields(value: dict[str, Any], struct: inspect.StructType, path: str, strays: set[str]) -> dict[str, Any]:
    known = {}
    for field in struct.fields:
        name = field.encode_name
        expect(field.name == name or field.name not in value, f"{path}.{field.name} must be spelled {name} (§5.5).")
        if value.get(name) is not None or (name in value and isinstance(field.type, inspect.AnyType)):
            known[name] = _known(value[name], field.type, f"{path}.{name}", strays)
    for name in _REQUIRED.get(struct.cls, "").split():
        expect(known.get(name), f"{path}.{name} is missing or empty (§5.7).")
    if struct.cls is types.StreamResponse:
        expect(len(known) == 1, f"{path} needs one of task, message, statusUpdate and artifactUpdate: {quote(value)}")
    if struct.cls is types.TaskStatus and "timestamp" in known:
        _check_timestamp(known["timestamp"], f"{path}.timestamp")
    names = {field.encode_name for field in struct.fields}
    strays.update(f"{struct.cls.__name__}.{name}" for name in value.keys() - names)
    return known


def _check_timestamp(value: Any, path: str) -> None:
    try:
        parse_timestamp(value if _TIMESTAMP.fullmatch(str(value)) else "")
    except ValueError:
        raise Mismatch(f"{path} is {quote(value)}, not a UTC time that ends in Z (§5.6.1).") from None
