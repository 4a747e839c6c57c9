"""Whether the config has stood still, and is not refused. What cannot be undone waits for that.

An editor that writes in place leaves the file cut short for a moment, and what is left can be a valid config. If the
finished file is then refused, that part stays in force.
"""

import time

from dsh_a2a.config.reload import Config

SETTLE_SECONDS = 3


class Settling:
    def __init__(self, config: Config) -> None:
        """The config as it is now counts as settled."""
        self._config = config
        self._snapshot = config.current()
        self._settles_at = 0.0

    def restart(self) -> None:
        self._settles_at = time.monotonic() + SETTLE_SECONDS

    def has_settled(self) -> bool:
        """The wait starts when a call first finds a change."""
        if (snapshot := self._config.current()) is not self._snapshot or self._config.error:
            self._snapshot = snapshot
            self.restart()
        return time.monotonic() >= self._settles_at
