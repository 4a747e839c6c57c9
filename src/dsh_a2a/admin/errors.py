"""Why an admin operation failed. Whatever raised it, the operator gets one code and one message."""

from dsh_a2a.config.errors import NameTaken, NoSuchName
from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import phrase_of
from dsh_a2a.protocol.errors import A2AError, Fault

STATUSES = {
    "invalid": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "not-found": 404,
    "exists": 409,
    "stored-data": 409,
    "conflict": 409,
    "too-large": 413,
    "not-json": 415,
    "busy": 429,
    "internal": 500,
    "remote": 502,
    "unavailable": 503,
}


class AdminError(OperatorError):
    """The error of the admin API. `code` is a key of `STATUSES`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def as_admin_error(error: OperatorError | A2AError) -> AdminError:
    if isinstance(error, AdminError):
        return error
    if isinstance(error, OperatorError):
        codes: dict[type, str] = {NoSuchName: "not-found", NameTaken: "exists"}
        return AdminError(codes.get(type(error), "invalid"), phrase_of(error))
    if error.fault in (Fault.UNSUPPORTED_OPERATION, Fault.TASK_NOT_CANCELABLE):
        return AdminError("conflict", error.message)
    code = next((code for code, status in STATUSES.items() if status == error.fault.http_status), "invalid")
    return AdminError(code, error.message)
