"""Rewrites the spellings that ProtoJSON allows into the canonical one. Metadata and data are never touched.

It refuses nothing: a value it cannot read is passed on, for msgspec to name the field.
"""

import re
from functools import cache
from typing import Any

from msgspec import inspect

_INT32 = re.compile(r"-?[0-9]{1,10}")
_URL_SAFE = str.maketrans("-_", "+/")
_BOOLEANS = {"true": True, "false": False}

_type_info = cache(inspect.type_info)
_fields: dict[type, dict[str, inspect.Field]] = {}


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
