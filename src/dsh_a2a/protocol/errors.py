"""Every protocol error, with its form in each binding (A2A §5.4)."""

from enum import Enum
from typing import Any

from dsh_a2a.i18n import Phrase

A2A_DOMAIN = "a2a-protocol.org"
OUR_DOMAIN = "dsh-a2a"
_OUR_CODE = -32000  # -32001 to -32099 belong to A2A (§9.5)


class Fault(Enum):
    """A member's name is its ErrorInfo reason."""

    TASK_NOT_FOUND = -32001, 404, "NOT_FOUND"
    TASK_NOT_CANCELABLE = -32002, 400, "FAILED_PRECONDITION"
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003, 400, "FAILED_PRECONDITION"
    UNSUPPORTED_OPERATION = -32004, 400, "FAILED_PRECONDITION"
    CONTENT_TYPE_NOT_SUPPORTED = -32005, 400, "INVALID_ARGUMENT"
    INVALID_AGENT_RESPONSE = -32006, 500, "INTERNAL"
    EXTENDED_AGENT_CARD_NOT_CONFIGURED = -32007, 400, "FAILED_PRECONDITION"
    EXTENSION_SUPPORT_REQUIRED = -32008, 400, "FAILED_PRECONDITION"
    VERSION_NOT_SUPPORTED = -32009, 400, "FAILED_PRECONDITION"
    PARSE_ERROR = -32700, 400, "INVALID_ARGUMENT"
    INVALID_REQUEST = -32600, 400, "INVALID_ARGUMENT"
    METHOD_NOT_FOUND = -32601, 404, "NOT_FOUND"
    INVALID_PARAMS = -32602, 400, "INVALID_ARGUMENT"
    INTERNAL_ERROR = -32603, 500, "INTERNAL"
    UNAUTHENTICATED = _OUR_CODE, 401, "UNAUTHENTICATED"
    PERMISSION_DENIED = _OUR_CODE, 403, "PERMISSION_DENIED"
    AGENT_NOT_FOUND = _OUR_CODE, 404, "NOT_FOUND"
    REQUEST_TIMEOUT = _OUR_CODE, 408, "DEADLINE_EXCEEDED"
    REQUEST_TOO_LARGE = _OUR_CODE, 413, "RESOURCE_EXHAUSTED"
    RATE_LIMITED = _OUR_CODE, 429, "RESOURCE_EXHAUSTED"
    TOO_MANY_TASKS = _OUR_CODE, 429, "RESOURCE_EXHAUSTED"
    TOO_MANY_REQUESTS = _OUR_CODE, 429, "RESOURCE_EXHAUSTED"
    BUDGET_EXCEEDED = _OUR_CODE, 429, "RESOURCE_EXHAUSTED"
    QUOTA_EXCEEDED = _OUR_CODE, 429, "RESOURCE_EXHAUSTED"
    AGENT_MISCONFIGURED = _OUR_CODE, 500, "FAILED_PRECONDITION"
    UNAVAILABLE = _OUR_CODE, 503, "UNAVAILABLE"

    code: int
    http_status: int
    grpc_status: str

    def __new__(cls, code: int, http_status: int, grpc_status: str) -> "Fault":
        member = object.__new__(cls)
        member._value_ = len(cls.__members__)  # rows may be equal, and must not become aliases
        member.code, member.http_status, member.grpc_status = code, http_status, grpc_status
        return member

    @property
    def is_ours(self) -> bool:
        """A refusal that A2A leaves to the server. It keeps its HTTP status over JSON-RPC too."""
        return self.code == _OUR_CODE


class A2AError(Exception):
    """A refusal whose message is safe to show to the caller."""

    def __init__(self, fault: Fault, message: str, *, field: str = "", retry_after: int = 0) -> None:
        super().__init__(message)
        self.fault = fault
        self.message = message
        self.field = field
        self.retry_after = retry_after

    def details(self) -> list[dict[str, Any]]:
        info: dict[str, Any] = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": self.fault.name,
            "domain": OUR_DOMAIN if self.fault.is_ours else A2A_DOMAIN,
        }
        if self.retry_after:
            info["metadata"] = {"retryAfterSeconds": str(self.retry_after)}
        if not self.field:
            return [info]
        violation = {"field": self.field, "description": self.message}
        return [info, {"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": [violation]}]


def invalid(field: str, problem: str) -> A2AError:
    return A2AError(Fault.INVALID_PARAMS, f"{field} {problem}.", field=field)


def task_not_found() -> A2AError:
    """One wording for a missing task and for another peer's."""
    return A2AError(Fault.TASK_NOT_FOUND, Phrase("task.notFound", "Task not found."))
