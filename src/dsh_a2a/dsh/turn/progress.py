"""What the store keeps of a run on DSH, beside the steps in the session's log, for the run to carry on from."""

import hashlib
from collections.abc import Container
from typing import Any

import msgspec

from dsh_a2a.dsh.bridge.messages import ToolRequest
from dsh_a2a.executor import Resumption

_MAX_CALLS = 64  # only the calls of each session's last step can be needed


class WaitingCall(msgspec.Struct, array_like=True):
    """A call that can be made again. Its key comes from a log that the jail can write, and so does not identify it."""

    digest: str  # of the tool and its arguments
    remote_task: object = None  # how to find it. None if the call waits for approval.

    @classmethod
    def of(cls, request: ToolRequest, remote_task: object = None) -> "WaitingCall":
        return cls(hashlib.sha256(msgspec.json.encode([request.tool, request.arguments])).hexdigest(), remote_task)

    def is_of(self, request: ToolRequest) -> bool:
        return self.digest == self.of(request).digest


class SavedProgress(msgspec.Struct, omit_defaults=True):
    notices: list[Any] = []  # for the final status message, each from `i18n.to_data`
    has_called: bool = False  # a tool may have run, so the request must never be given anew
    last_call: str = ""  # the key of the answering session's last permitted call, which its log must still have
    crash_notice: str = ""  # what the model is told of the last crash
    waiting: dict[str, WaitingCall] = {}  # by key

    def add_waiting(self, request: ToolRequest, remote_task: object, running: Container[str]) -> None:
        """If there are too many, the oldest that is not `running` is forgotten."""
        self.waiting[request.call] = WaitingCall.of(request, remote_task)
        if len(self.waiting) > _MAX_CALLS:
            del self.waiting[min(self.waiting, key=running.__contains__)]


def load(resumption: Resumption) -> SavedProgress:
    """Changes to it are stored with the checkpoint."""
    resumption.state = progress = msgspec.convert(resumption.state or {}, SavedProgress)
    return progress
