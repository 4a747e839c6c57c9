"""Protobuf to plain ProtoJSON values and back, so that gRPC shares every check with the other bindings.

Protobuf's own `json_format` is used only for a card's maps, because elsewhere it is slower and changes results.
Measured with protobuf 7.37, it takes 6 times as long to write a small task (77 µs against 13) and twice as long to
read a small request (8.5 µs against 4); with a data part of 500 objects, 2.5 and 1.5 times as long. It reads the
integer 1 as 1.0, gives an object's keys in an order that varies between processes, and fails on an integer that is
too large for a double.
"""

import base64
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

from dsh_a2a.protocol.codec import MAX_VALUES, check_translatable, too_many_values
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.time_and_ids import parse_timestamp

_MAX_EXACT = 2**53
_FIELDS_PER_VALUE = 4  # a member of an object is an entry, its key, its value, and what that holds
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # the wire types

_Read = Callable[[Any], Any]
_Write = Callable[[Any, Any], None]  # fills a message from a JSON value


def decode(body: bytes, kind: Any) -> dict[str, Any]:
    """An untrusted message of the class `kind`. Bytes stay bytes, and enums numbers."""
    try:
        if len(body) > 2 * MAX_VALUES:  # a value takes two bytes at least
            _check_size(body, kind.DESCRIPTOR)
        message = kind.FromString(body)
    except (DecodeError, IndexError):
        problem = f"The request is not a valid {kind.__name__}, or is nested too deeply for protobuf."
        raise A2AError(Fault.INVALID_REQUEST, problem) from None
    return _read_message(message)


def _check_size(body: bytes, descriptor: Any) -> None:
    """The limit that JSON has, checked on the wire: parsed, two bytes can take ninety."""
    unread, items, fields = [(descriptor, 0, len(body))], 0, 0
    while unread:
        descriptor, at, end = unread.pop()
        known = _layout(descriptor)
        while at < end:
            tag, at = _varint(body, at)
            is_repeated, inner = known.get(tag >> 3, (False, None))
            items, fields = items + is_repeated, fields + 1
            if items > MAX_VALUES or fields > _FIELDS_PER_VALUE * MAX_VALUES:
                raise too_many_values(MAX_VALUES)
            if (wire_type := tag & 7) in _FIXED_BYTES:
                at += _FIXED_BYTES[wire_type]
            elif wire_type == _VARINT:
                at = _varint(body, at)[1]
            elif wire_type == _DELIMITED:
                size, at = _varint(body, at)
                if inner:
                    unread.append((inner, at, at + size))
                at += size
            else:
                raise DecodeError("proto3 has no such wire type")


@cache
def _layout(descriptor: Any) -> dict[int, tuple[bool, Any]]:
    return {field.number: (field.is_repeated, field.message_type) for field in descriptor.fields}


def _varint(body: bytes, at: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    if (value := body[at]) < 0x80:
        return value, at + 1
    value = 0
    for place, byte in enumerate(body[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise DecodeError("a varint does not end")


def encode(json: bytes, kind: Any) -> bytes:
    """Canonical JSON that the engine wrote, as a message of the class `kind`."""
    check_translatable(json)
    message = kind()
    _write_message(message, msgspec.json.decode(json))
    body: bytes = message.SerializeToString()
    return body


def _read_message(message: Any) -> dict[str, Any]:
    fields = {}
    for field, value in message.ListFields():
        name, read = _reader(field)
        fields[name] = read(value) if read else value
    return fields


@cache
def _reader(field: Any) -> tuple[str, _Read | None]:
    if not field.message_type:
        return field.json_name, list if field.is_repeated else None
    read = _READERS.get(field.message_type.full_name, _read_message)
    return field.json_name, (lambda items: [read(item) for item in items]) if field.is_repeated else read


def _read_struct(struct: Any) -> dict[str, Any]:
    """A map has no order, so it is given one that is the same each time."""
    fields = struct.fields
    return {key: _read_value(fields[key]) for key in sorted(fields)}


def _read_value(value: Any) -> Any:
    match kind := value.WhichOneof("kind"):
        case "string_value" | "bool_value":
            return getattr(value, kind)
        case "number_value":
            if not math.isfinite(number := value.number_value):
                raise A2AError(Fault.INVALID_PARAMS, "A number is NaN or infinite, which JSON cannot hold.")
            return int(number) if number.is_integer() and abs(number) <= _MAX_EXACT else number
        case "struct_value":
            return _read_struct(value.struct_value)
        case "list_value":
            return [_read_value(item) for item in value.list_value.values]
    return None


def _read_time(time: Any) -> Any:
    try:
        return time.ToJsonString()
    except (ValueError, OverflowError):
        raise A2AError(Fault.INVALID_PARAMS, "A timestamp is outside the years 1 to 9999.") from None


_READERS: dict[str, _Read] = {
    "google.protobuf.Struct": _read_struct,
    "google.protobuf.Value": _read_value,
    "google.protobuf.Timestamp": _read_time,
}


def _write_message(message: Any, fields: dict[str, Any]) -> None:
    writers = _writers(message.DESCRIPTOR)
    for name, value in fields.items():
        writers[name](message, value)


@cache
def _writers(descriptor: Any) -> dict[str, _Write]:
    return {field.json_name: _writer(field) for field in descriptor.fields}


def _writer(field: Any) -> _Write:
    name, inner = field.name, field.message_type
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda message, value: setattr(message, name, base64.b64decode(value))
    if not inner and field.is_repeated:
        return lambda message, values: getattr(message, name).extend(values)
    if not inner:
        return lambda message, value: setattr(message, name, value)
    write = _WRITERS.get(inner.full_name, _write_message)

    def one(message: Any, value: Any) -> None:
        child = getattr(message, name)
        child.SetInParent()
        write(child, value)

    def many(message: Any, values: Any) -> None:
        add = getattr(message, name).add
        for value in values:
            write(add(), value)

    def entries(message: Any, values: Any) -> None:
        json_format.ParseDict({name: values}, message)  # only a card has maps

    return entries if inner.GetOptions().map_entry else many if field.is_repeated else one


def _write_struct(struct: Any, values: dict[str, Any]) -> None:
    fields = struct.fields
    for key, value in values.items():
        _write_value(fields[key], value)


def _write_value(target: Any, value: Any) -> None:
    match value:
        case str():
            target.string_value = value
        case bool():
            target.bool_value = value
        case int() | float():
            try:
                target.number_value = float(value)
            except OverflowError:  # an integer that came as JSON
                target.string_value = str(value)
        case dict():
            target.struct_value.SetInParent()
            _write_struct(target.struct_value, value)
        case list():
            target.list_value.SetInParent()
            add = target.list_value.values.add
            for item in value:
                _write_value(add(), item)
        case _:
            target.null_value = 0


def _write_time(time: Any, text: str) -> None:
    time.FromMilliseconds(parse_timestamp(text))


_WRITERS: dict[str, _Write] = {
    "google.protobuf.Struct": _write_struct,
    "google.protobuf.Value": _write_value,
    "google.protobuf.Timestamp": _write_time,
}
