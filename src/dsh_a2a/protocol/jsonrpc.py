"""JSON-RPC 2.0 envelopes, as a server reads and writes them (A2A §9)."""

from typing import Any

from . import codec
from .errors import A2AError, Fault
from .operations import OPERATIONS, SUCCESSORS, Operation

NO_ID = b"null"


def read_id(envelope: Any) -> bytes:
    """The request's id as JSON, to be echoed with its type."""
    if type(envelope) is not dict:
        raise A2AError(Fault.INVALID_REQUEST, "The body must be one JSON-RPC request object. Batches are not served.")
    request_id = envelope.get("id")
    if type(request_id) in (bool, dict, list) or len(encoded := codec.encode(request_id)) > 1024:
        raise A2AError(Fault.INVALID_REQUEST, "The id must be a number or a short string.")
    return encoded


def read_method(envelope: dict[str, Any]) -> str:
    method = envelope.get("method")
    if envelope.get("jsonrpc") != "2.0" or not isinstance(method, str):
        raise A2AError(Fault.INVALID_REQUEST, 'A request needs "jsonrpc": "2.0" and a "method" that is a string.')
    return method


def read_params(envelope: dict[str, Any]) -> Any:
    return {} if (params := envelope.get("params")) is None else params


def find_operation(method: str) -> Operation:
    """By its name in 1.0."""
    if operation := OPERATIONS.get(method):
        return operation
    if successor := SUCCESSORS.get(method):
        raise A2AError(Fault.METHOD_NOT_FOUND, f"{method} belongs to A2A 0.3. Call {successor}, with A2A 1.0.")
    raise A2AError(Fault.METHOD_NOT_FOUND, f"There is no method {method[:100]!r}.")


def before_result(request_id: bytes) -> bytes:
    """What goes before a result; a closing brace goes after it."""
    return b'{"jsonrpc":"2.0","id":%b,"result":' % request_id


def write_error(error: A2AError) -> dict[str, Any]:
    return {"code": error.fault.code, "message": error.message, "data": error.details()}


def failure(request_id: bytes, error: dict[str, Any]) -> bytes:
    return b'{"jsonrpc":"2.0","id":%b,"error":%b}' % (request_id, codec.encode(error))
