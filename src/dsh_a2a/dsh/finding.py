"""One line of a report that the operator has asked for, such as that of `doctor`."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    result: Literal["ok", "warn", "fail", "skip"]
    detail: str
