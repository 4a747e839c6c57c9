"""What the store keeps of a run on DSH, beside the steps in the session's log, for the run to carry on from."""

import msgspec

from dsh_a2a.executor import Resumption

_MAX_CALLS = 64  # only the calls of each session's last step can be needed


class SavedProgress(msgspec.Struct, omit_defaults=True):
    usage: dict[str, int] = {}
    counted: int = 0  # the last event of the answering session that `usage` includes
    notices: list[str] = []  # for the final status message
    has_called: bool = False  # a tool may have run, so the request must never be given anew
    last_call: str = ""  # the key of the answering session's last permitted call, which its log must still have
    crash_notice: str = ""  # what the model is told of the last crash
    # Calls that can be made again, by key: None for one that waits for approval, or how to find its remote task.
    waiting: dict[str, object] = {}

    def add_waiting(self, key: str, value: object) -> None:
        self.waiting[key] = value
        if len(self.waiting) > _MAX_CALLS:
            del self.waiting[next(iter(self.waiting))]


def load(resumption: Resumption) -> SavedProgress:
    """Changes to it are stored with the checkpoint."""
    resumption.state = progress = msgspec.convert(resumption.state or {}, SavedProgress)
    return progress
