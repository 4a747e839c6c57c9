"""Parsed YAML as `Settings`. Every mistake is listed with its key, and a value that may be a secret is never shown."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from dsh_a2a.i18n import Phrase, at, joined

from .errors import ConfigError
from .names import shown, suggestion
from .settings import AgentSettings
from .yaml_reader import EXPECTED_MAPPING, Bare

T = TypeVar("T")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_UNKNOWN = Phrase("type.unknownKey", "Unknown key.")
_SECRET_KEYS = {"token": "tokenEnv", "apiKey": "tokenEnv", "clientSecret": "clientSecretEnv"}
_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class Problems(list[str]):
    def add(self, key: str, problem: str) -> None:
        self.append(at(key, problem) if key else problem)

    def concern(self, key: str) -> bool:
        """Whether any is about this key, or about something under it."""
        return any(line.startswith((f"{key}:", f"{key}.", f"{key}[")) for line in self)

    def raise_any(self) -> None:
        if lines := list(dict.fromkeys(self)):
            more = [Phrase("type.more", "And {count} more.", count=len(lines) - 20)] if len(lines) > 20 else []
            raise ConfigError(joined([*lines[:20], *more], "\n"))


def boolean(value: Any) -> bool | None:
    return _BOOLEANS.get(value.lower()) if isinstance(value, str) else None


def convert(data: Any, kind: type[T], problems: Problems, key: str = "") -> T | None:
    """None if it added to `problems`. `key` is where in the file `data` is."""
    before = len(problems)
    typed = _value(data, _type_info(kind), key, problems)
    return msgspec.convert(typed, kind) if len(problems) == before else None


def check_keys(data: Any, kind: type[Any]) -> None:
    """Raises `ConfigError` for unknown keys, whatever their values."""
    convert(data, kind, problems := Problems())
    Problems(problem for problem in problems if _UNKNOWN in problem).raise_any()


def _value(data: Any, kind: inspect.Type, key: str, problems: Problems) -> Any:
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
        # An optional list with no value is empty, not absent: a bare `trustedPeers:` must trust nobody.
        if data is None and not isinstance(kind, inspect.ListType):
            return None
    if isinstance(kind, inspect.AnyType):
        return _json(data)
    if isinstance(kind, inspect.ListType):
        if data is None or isinstance(data, list):
            return [_value(item, kind.item_type, f"{key}[{n}]", problems) for n, item in enumerate(data or [])]
        return problems.add(key, Phrase("type.list", "Expected a list. Write it as [first, second]."))
    if not isinstance(kind, inspect.StructType | inspect.DictType):
        try:
            return _scalar(data, kind)
        except ValueError:
            return problems.add(
                key, joined([Phrase("type.noValue", "It has no value.") if data is None else "", _expected(kind)])
            )
    if data is not None and not isinstance(data, dict):
        return problems.add(key, EXPECTED_MAPPING)
    if isinstance(kind, inspect.StructType):
        return _struct(data or {}, kind, key, problems)
    return {
        name: _value(item, kind.value_type, f"{key}.{shown(name.partition(':')[0])}", problems)
        for name, item in (data or {}).items()
    }


def _struct(data: dict[str, Any], kind: inspect.StructType, key: str, problems: Problems) -> dict[str, Any]:
    fields = {field.encode_name: field for field in kind.fields}
    prefix = f"{key}." if key else ""
    typed = {}
    for name, item in data.items():
        if name not in fields:
            problems.add(
                prefix + shown(name.replace("：", ":").partition(":")[0]),
                joined([_UNKNOWN, _advice(name, list(fields), key)]),
            )
        elif item is not None or fields[name].default != "":
            typed[name] = _value(item, fields[name].type, prefix + name, problems)
    for name, field in fields.items():
        if field.required and name not in data:
            problems.add(prefix + name, Phrase("type.required", "This key is required. Add it."))
    return typed


def _advice(name: str, known: list[str], parent: str) -> str:
    if ":" in name or "：" in name:
        return Phrase("type.colon", "Write a plain colon and a space between a key and its value.")
    if _SECRET_KEYS.get(name) in known:
        return Phrase(
            "type.secret", "Keep the secret in the credentials file, and put its name in {key}.", key=_SECRET_KEYS[name]
        )
    if not parent and name in AgentSettings.__struct_encode_fields__:
        return Phrase("type.agentKey", "It belongs to an agent: move it under agents.<name>.")
    return suggestion(name, known) or Phrase("type.keys", "The keys here are {keys}.", keys=known)


def _scalar(data: Any, kind: inspect.Type) -> Any:
    if not isinstance(data, str) or "\0" in data:
        raise ValueError
    if isinstance(kind, inspect.BoolType):
        if (flag := boolean(data)) is None:
            raise ValueError
        return flag
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        number = int(data) if isinstance(kind, inspect.IntType) else float(data)
        if not _lowest(kind) <= number <= (kind.le or 2**53):
            raise ValueError
        return number
    if isinstance(kind, inspect.LiteralType) and data not in kind.values:
        raise ValueError
    return str(data)


def _lowest(kind: inspect.IntType | inspect.FloatType) -> float:
    return (kind.ge or 0) if kind.gt is None else kind.gt + 1


def _expected(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.BoolType):
        return Phrase("type.boolean", "Expected true or false.")
    if isinstance(kind, inspect.LiteralType):
        return Phrase("type.choice", "Expected one of {choices}.", choices=kind.values)
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        noun, low, high = "whole number" if isinstance(kind, inspect.IntType) else "number", _lowest(kind), kind.le
        return Phrase(
            "type.number",
            "Expected a {kind} from {low} to {high}, with no unit or comma.",
            kind=noun,
            low=round(low),
            high=round(high or 2**53),
        )
    return Phrase("type.text", "Expected text. Put it in quotes if it holds a colon or starts with a bracket or #.")


def _json(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _json(item) for name, item in data.items()}
    if isinstance(data, list):
        return [_json(item) for item in data]
    if isinstance(data, Bare):
        with suppress(ValueError):
            return json.loads(data.lower())
        return str(data)
    return data
