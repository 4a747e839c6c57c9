"""One line of a report that the operator has asked for, such as that of `doctor`."""

from typing import Literal, NamedTuple

Result = Literal["ok", "warn", "fail", "skip"]


class Finding(NamedTuple):
    check: str
    result: Result
    detail: str
    about: str = ""  # where the fix is: an entry of the config, such as agents.default, or a part of the panel
