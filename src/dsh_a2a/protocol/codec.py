"""JSON in and out. Content survives unchanged, except that a lone surrogate becomes U+FFFD.

Canonical input takes one pass through msgspec. Whatever else ProtoJSON allows (A2A §5.5) is first rewritten by
`canonical`, which never touches metadata or data, and passes on what it cannot read for msgspec to name the field.
"""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from dsh_a2a.i18n import Phrase, to_data

from .errors import A2AError, Fault

T = TypeVar("T")

MAX_DEPTH = 64
MAX_VALUES = 250_000
MAX_TRANSLATED_VALUES = 1_000_000
VALUE_BYTES = 100  # about the most that a parsed value takes in memory, beside its text
FINGERPRINT_BYTES = 16
# Characters that JSON allows raw and a terminal acts on. `str.translate` with this table keeps the JSON's value.
TERMINAL_ESCAPES = {c: f"\\u{c:04x}" for c in (*range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A))}

_LONE_SURROGATE = re.compile(rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\u[dD])[c-fC-F]\w\w)")
_ESCAPE_OUTSIDE_A_PAIR = re.compile(rb"\\(?:(?!u[dD][c-fC-F])|(?<!\\u[dD][89abAB]\w\w\\))")
_PIECE_BYTES = 16 << 10
_INT32 = re.compile(r"-?[0-9]{1,10}")
_URL_SAFE = str.maketrans("-_", "+/")
_BOOLEANS = {"true": True, "false": False}

_type_info = cache(inspect.type_info)
_fields: dict[type, dict[str, inspect.Field]] = {}


class ExactFloat(float):
    """A number whose spelling a float would lose, such as 1.10 or twenty digits of pi."""

    __slots__ = ("spelling",)
    spelling: str


def _read_float(spelling: str) -> float:
    number = float(spelling)
    if repr(number) == spelling:
        return number
    if math.isinf(number):
        raise ValueError("Number out of range")
    exact = ExactFloat(number)
    exact.spelling = spelling
    return exact


def _write_unknown(value: Any) -> msgspec.Raw | str:
    if isinstance(value, Phrase):
        return str(value)
    if isinstance(value, ExactFloat):
        return msgspec.Raw(value.spelling)
    raise TypeError(f"{type(value).__name__} cannot be sent as JSON")


_encoder = msgspec.json.Encoder(enc_hook=_write_unknown)
_sorting_encoder = msgspec.json.Encoder(enc_hook=_write_unknown, order="deterministic")


_any = msgspec.json.Decoder(float_hook=_read_float)
_decoders: dict[Any, msgspec.json.Decoder[Any]] = {}


def load(body: bytes, shape: type[T]) -> T:
    """Canonical JSON, such as we store, with no tolerance and no limits."""
    if (decoder := _decoders.get(shape)) is None:
        decoder = _decoders[shape] = msgspec.json.Decoder(shape, float_hook=_read_float)
    value: T = decoder.decode(body)
    return value


def encode(value: Any) -> bytes:
    """JSON on one line."""
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return _encoder.encode(_well_formed_tree(value))


def encode_for_operator(reply: Any) -> bytes:
    """An object, which gains `phrases` if any of its texts is a `Phrase`: the code and values of each."""
    phrases: dict[str, Any] = {}

    def write(value: Any) -> msgspec.Raw | str:
        if isinstance(value, Phrase):
            phrases[value] = to_data(value)
        return _write_unknown(value)

    try:
        body = msgspec.json.encode(reply, enc_hook=write)
    except UnicodeEncodeError:
        body = msgspec.json.encode(_well_formed_tree(reply), enc_hook=write)
    return b'%b,"phrases":%b}' % (body[:-1], encode([*phrases.values()])) if phrases else body


def encoded(value: Any) -> Any:
    """Stands for the value in whatever is encoded later, and then costs only a copy."""
    return msgspec.Raw(encode(value))


def fingerprint(value: Any) -> bytes:
    """Equal for equal values, whatever the order of their keys."""
    return hashlib.sha256(_sorting_encoder.encode(value)).digest()[:FINGERPRINT_BYTES]


def well_formed(text: str) -> str:
    """The text with each lone surrogate replaced by U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _well_formed_tree(value: Any) -> Any:
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, dict):
        return {_well_formed_tree(key): _well_formed_tree(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_well_formed_tree(item) for item in value]
    if isinstance(value, msgspec.Struct):
        return type(value)(**_well_formed_tree(msgspec.structs.asdict(value)))
    return value


def parse(body: bytes, max_values: int = MAX_VALUES) -> Any:
    """Untrusted JSON of any shape, as plain values. Raises PARSE_ERROR, or INVALID_REQUEST if it is past a limit."""
    if has_more_values(body, max_values):
        raise too_many_values(max_values)
    try:
        try:
            value = _any.decode(body)
        except msgspec.DecodeError:
            value = _any.decode(_repaired(body))
    except RecursionError:
        raise _too_deep() from None
    except msgspec.ValidationError:
        raise A2AError(Fault.PARSE_ERROR, "A number in the JSON is too large. Send it as a string.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise A2AError(
            Fault.PARSE_ERROR, Phrase("json.invalid", "The body is not valid UTF-8 JSON: {cause}.", cause=error)
        ) from None
    if _may_be_deep(body):
        check_depth(value)
    return value


def _repaired(body: bytes) -> bytes:
    """msgspec takes a lone surrogate escape for broken JSON. RFC 8259 §8.1 lets us ignore a byte-order mark."""
    if b"\0" in body:
        return body
    # JSON holds no NUL, so one can stand for an escaped backslash, which must not be read as starting an escape.
    body, pieces, at = body.removeprefix(b"\xef\xbb\xbf").replace(b"\\\\", b"\0"), [], 0
    # One call on the whole body would keep an object for each match, and hold the interpreter for a second.
    while at < len(body):
        end = cut.start() if (cut := _ESCAPE_OUTSIDE_A_PAIR.search(body, at + _PIECE_BYTES)) else len(body)
        pieces.append(_LONE_SURROGATE.sub("\ufffd".encode(), body[at:end]).replace(b"\0", b"\\\\"))
        at = end
    return b"".join(pieces)


def has_more_values(body: bytes, limit: int) -> bool:
    """Counts punctuation, in pieces. Building millions of objects to count them would stall every other caller."""
    if len(body) <= limit or sum(map(_count_punctuation, _pieces(body))) <= limit:
        return False
    count, in_string, is_escaped = 0, 0, False
    for piece in _pieces(body):
        unescaped = piece[is_escaped:].replace(b"\\\\", b"").replace(b'\\"', b"")
        is_escaped, between_quotes = unescaped.endswith(b"\\"), unescaped.split(b'"')
        count += _count_punctuation(b"".join(between_quotes[in_string::2]))
        in_string = (in_string + len(between_quotes) - 1) % 2
        if count > limit:
            return True
    return False


def _pieces(body: bytes) -> Iterator[bytes]:
    return (body[at : at + _PIECE_BYTES] for at in range(0, len(body), _PIECE_BYTES))


def _count_punctuation(text: bytes) -> int:
    return len(text) - len(text.translate(None, b",[{"))


def check_translatable(reply: bytes) -> None:
    """Before a reply is decoded for 0.3 or gRPC. A history or a list can hold many messages' worth of values."""
    if has_more_values(reply, MAX_TRANSLATED_VALUES):
        raise A2AError(
            Fault.REQUEST_TOO_LARGE,
            f"The reply holds more than {MAX_TRANSLATED_VALUES:,} values, the most that gRPC and A2A 0.3 carry. "
            "Read the task with a lower historyLength, list fewer tasks, or use A2A 1.0 over HTTP.",
        )


def decode(body: bytes, shape: type[T]) -> T:
    """Untrusted ProtoJSON as `shape`. Raises as `parse` and `convert` do."""
    if not _may_be_deep(body):
        try:
            return load(body, shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
    return convert(parse(body), shape)


def convert(value: Any, shape: type[T]) -> T:
    """Plain values, spelled in any way that ProtoJSON allows, as `shape`. Raises INVALID_PARAMS."""
    try:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError:
            return msgspec.convert(canonical(value, shape), shape)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        field = where.strip("`.")[:200]
        message = f"{field}: {problem[:200]}." if field else f"{problem[:200]}."
        raise A2AError(Fault.INVALID_PARAMS, message, field=field) from None


def _may_be_deep(body: bytes) -> bool:
    # In a large body, walking the values is cheaper than counting brackets.
    return len(body) > 8192 or body.count(b"{") + body.count(b"[") > MAX_DEPTH


def check_depth(value: Any) -> None:
    for depth, _ in enumerate(_levels(value)):
        if depth == MAX_DEPTH:
            raise _too_deep()


def count_values(value: Any) -> int:
    """How many plain values it holds, at any depth."""
    return sum(len(node) for level in _levels(value) for node in level)


def most_memory(body_size: int) -> int:
    """What a body may take once `parse` has read it. An array of small objects takes thirty times its size."""
    return body_size + min(body_size // 3, MAX_VALUES) * VALUE_BYTES


def _levels(value: Any) -> Iterator[list[Any]]:
    """The objects and arrays at each depth."""
    level = [value] if type(value) in (dict, list) else []
    while level:
        yield level
        level = [
            item
            for node in level
            for item in (node.values() if type(node) is dict else node)
            if type(item) is dict or type(item) is list
        ]


def too_many_values(limit: int) -> A2AError:
    message = f"The body holds more than {limit:,} values. Send large data as a file, or as one string."
    return A2AError(Fault.INVALID_REQUEST, message)


def _too_deep() -> A2AError:
    return A2AError(Fault.INVALID_REQUEST, f"The JSON is nested more than {MAX_DEPTH} levels deep.")


def canonical(value: Any, shape: Any) -> Any:
    return _rewrite(value, _type_info(shape))


def _rewrite(value: Any, kind: inspect.Type) -> Any:
    match kind, value:
        case inspect.UnionType(types=members), _:
            return _rewrite(value, members[0])  # every union is `X | None`
        case inspect.StructType() as struct, dict():
            return _rewrite_fields(value, struct)
        case inspect.ListType(item_type=item_kind), list():
            return [_rewrite(item, item_kind) for item in value]
        case inspect.EnumType(cls=enum), "UNRECOGNIZED":  # the JS SDK's word for unset
            return next(iter(enum)).value
        case inspect.EnumType(cls=enum), int() if type(value) is int and 0 <= value < len(enum):
            return list(enum)[value].value
        case inspect.IntType(), str() if _INT32.fullmatch(value):
            return int(value)
        case inspect.IntType(), float() if value.is_integer():
            return int(value)
        case inspect.BoolType(), str():  # from a query string
            return _BOOLEANS.get(value, value)
        case inspect.BytesType(), str():
            return value.translate(_URL_SAFE) + "=" * (-len(value) % 4)
    return value


def _rewrite_fields(value: dict[str, Any], struct: inspect.StructType) -> dict[str, Any]:
    """Renames snake_case keys, and drops unknown keys and nulls."""
    if (fields := _fields.get(struct.cls)) is None:
        fields = _fields[struct.cls] = {
            key: field for field in struct.fields for key in (field.name, field.encode_name)
        }
    return {
        field.encode_name: _rewrite(item, field.type)
        for key, item in value.items()
        if (field := fields.get(key)) and (item is not None or isinstance(field.type, inspect.AnyType))
    }
