"""Runs an operation by name. Its fields are checked against its signature, whether they came by HTTP or not."""

import importlib
import inspect
from collections.abc import Awaitable, Callable
from functools import cache
from typing import Any

import msgspec

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.protocol.errors import A2AError

from .context import AdminContext
from .errors import Refusal, as_refusal


async def perform(admin: AdminContext, operation: str, fields: dict[str, Any]) -> Any:
    """Raises `Refusal`."""
    function, shape = _load(operation)
    # PostgreSQL cannot be asked about a NUL, and no name or id has one.
    if any(isinstance(value, str) and "\0" in value for key, value in fields.items() if key != "text"):
        raise Refusal("invalid", "A field holds a NUL character. Remove it.")
    try:
        request = msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal("invalid", f"{str(error)[:200].replace('$.', '')}.") from None
    try:
        return await function(admin, **msgspec.structs.asdict(request))
    except (ConfigError, A2AError) as error:
        raise as_refusal(error) from None


@cache
def _load(operation: str) -> tuple[Callable[..., Awaitable[Any]], type[msgspec.Struct]]:
    module, _, name = operation.partition(".")
    function = getattr(importlib.import_module(f".operations.{module}", __package__), name)
    _, *parameters = inspect.signature(function).parameters.values()
    fields = [(p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default) for p in parameters]
    return function, msgspec.defstruct("Request", fields, rename="camel", forbid_unknown_fields=True, kw_only=True)
