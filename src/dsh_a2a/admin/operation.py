"""How an admin operation is declared: as one function, whose parameters are the request and whose result is the reply.

    @operation("POST", "/api/peers/{name}/rotate", needs_server=False)
    async def rotate(admin: AdminContext, name: str) -> IssuedToken: ...

The listener's route, the client's request and the checks of the fields all follow from that. The fields are checked
against the signature whether they came by HTTP or not.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeVar,
    get_type_hints,
)

import msgspec

from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.errors import A2AError

from .errors import AdminError, as_admin_error

if TYPE_CHECKING:
    from .context import AdminContext

P = ParamSpec("P")
R = TypeVar("R")

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
MAX_BODY_BYTES = 1 << 20
MessageText = Annotated[str, "may hold any character"]


class Reply(msgspec.Struct, rename="camel"):
    """The base of every reply and of its parts. By itself it is the empty reply."""


@dataclass(frozen=True)
class Download:
    """A reply that is sent as a file, which no browser opens."""

    content: bytes | Path


class Stream(Protocol):
    """A reply that is sent as server-sent events."""

    async def next(self) -> bytes | None:
        """JSON values, one to a line; empty when a keep-alive is due; None at the end."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class AdminOperation(Generic[P, R]):
    method: Method
    path: str
    needs_server: bool
    streams: bool
    max_body_bytes: int
    function: Callable[Concatenate["AdminContext", P], Awaitable[R]]

    @property
    def has_body(self) -> bool:
        return self.method not in ("GET", "DELETE")

    @cached_property
    def request_type(self) -> type[msgspec.Struct]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields = [
            (each.name, self._types[each.name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            for each in parameters
        ]
        return msgspec.defstruct("Request", fields, rename="camel", forbid_unknown_fields=True, kw_only=True)

    @property
    def reply_type(self) -> type[R]:
        declared: type[R] = self._types["return"]
        return declared

    @cached_property
    def _types(self) -> dict[str, Any]:
        # A module of operations imports this for the type checker only.
        return get_type_hints(self.function, localns={"AdminContext": Any}, include_extras=True)

    def fields(self, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        """The arguments of a call, under their names in the API. One that is None is left out."""
        request = self.request_type
        names = dict(zip(request.__struct_fields__, request.__struct_encode_fields__, strict=True))
        given = dict(zip(names, args, strict=False)) | kwargs
        return {names[name]: value for name, value in given.items() if value is not None}

    async def perform(self, admin: "AdminContext", fields: dict[str, Any]) -> R:
        """Raises `AdminError`."""
        try:
            request = msgspec.structs.asdict(msgspec.convert(fields, self.request_type, strict=False))
        except msgspec.ValidationError as error:
            raise AdminError(
                "invalid", Phrase("admin.fields", "{problem}.", problem=str(error)[:200].replace("$.", ""))
            ) from None
        # PostgreSQL cannot be asked about a NUL, and no name or id has one.
        texts = (value for name, value in request.items() if self._types[name] != MessageText)
        if any(isinstance(text, str) and "\0" in text for text in texts):
            raise AdminError("invalid", Phrase("admin.nul", "A field holds a NUL character. Remove it."))
        function: Callable[..., Awaitable[R]] = self.function
        try:
            return await function(admin, **request)
        except (OperatorError, A2AError) as error:
            raise as_admin_error(error) from None


def operation(
    method: Method, path: str, *, needs_server: bool = True, streams: bool = False, max_body_bytes: int = MAX_BODY_BYTES
) -> Callable[[Callable[Concatenate["AdminContext", P], Awaitable[R]]], AdminOperation[P, R]]:
    """Without `needs_server`, a command performs the operation itself while no server runs.

    An operation that `streams` returns a `Stream`.
    """
    return lambda function: AdminOperation(method, path, needs_server, streams, max_body_bytes, function)
