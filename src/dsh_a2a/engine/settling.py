"""Whether the config has stood still. What cannot be undone waits for that.

An editor that writes in place leaves the file cut short for a moment, and what is left can be a valid config.
"""

import time

from ..config.snapshot import Snapshot

SETTLE_SECONDS = 3


class Settling:
    def __init__(self, snapshot: Snapshot) -> None:
        """`snapshot` counts as settled."""
        self._snapshot = snapshot
        self._settles_at = 0.0

    def restart(self) -> None:
        self._settles_at = time.monotonic() + SETTLE_SECONDS

    def has_settled(self, snapshot: Snapshot) -> bool:
        """The wait starts when a snapshot is first given here."""
        if snapshot is not self._snapshot:
            self._snapshot = snapshot
            self.restart()
        return time.monotonic() >= self._settles_at
