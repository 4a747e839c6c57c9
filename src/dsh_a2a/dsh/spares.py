"""Which agents have spare runtimes, and when those boot.

Spares use only the room that the pool leaves over, and boot one at a time, when no runtime has just been started.
"""

import logging
import time
from collections.abc import Awaitable, Callable

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.config.trust import OPERATOR

from .profile.install import DshInstall
from .runtime.spare import Spare, without_peer
from .spec import Mode, RuntimeSpec

log = logging.getLogger(__name__)

RECENT_SECONDS = 3600  # for so long after its last task an agent is in recent use
QUIET_SECONDS = 1.0  # the machine is left to a runtime for so long after it was started
RETRY_SECONDS = 300

_SPARE_BYTES = 100 << 20  # nothing of a peer's runs in a spare, so it takes about this much at most


class Spares:
    def __init__(
        self,
        config: Config,
        installed: Callable[[], Awaitable[DshInstall]],
        build_spec: Callable[[str, AgentSettings, str], RuntimeSpec],
        has_room: Callable[[int, int], bool],
    ) -> None:
        """`has_room` says whether so many processes, of so many bytes together, fit beside the pool's."""
        self.waiting: list[Spare] = []  # oldest first
        self._config, self._installed, self._build_spec, self._has_room = config, installed, build_spec, has_room
        self._used: dict[str, float] = {}  # by agent, the latest last
        self._failed: dict[str, tuple[RuntimeSpec, float]] = {}  # by agent: what failed, and when to try it again
        self._logged: dict[str, str] = {}  # by agent: the last failure
        self._quiet_until = 0.0
        self._lives = BackgroundTasks()

    def note_use(self, agent: str) -> None:
        self._used.pop(agent, None)
        self._used[agent] = time.monotonic()

    def take(self, spec: RuntimeSpec) -> Spare | None:
        """Call it for each new runtime. A spare that is still booting is given too, as it has a head start."""
        self._quiet_until = time.monotonic() + QUIET_SECONDS
        # A link there has been checked for an ordinary boot, but a spare is given nothing through one.
        if spec.workspace is None or spec.workspace.is_symlink():
            return None
        common = without_peer(spec)
        spare = next((each for each in self.waiting if each.spec == common), None)
        if spare:
            self.waiting.remove(spare)
        return spare

    def make_room(self) -> None:
        """Ends the spares that no longer fit, beginning with those of the agent that was used longest ago."""
        while self.waiting and not self._fits(0):
            self._end(min(self.waiting, key=lambda spare: self._used.get(spare.spec.agent, 0)))

    def review(self) -> None:
        """Ends the spares that are outdated or not wanted, and starts one that is missing."""
        missing = self._wanted()
        for spare in list(self.waiting):
            if spare.spec in missing:
                missing.remove(spare.spec)
            else:
                self._end(spare)
        self.make_room()
        is_quiet = time.monotonic() >= self._quiet_until and all(spare.is_ready for spare in self.waiting)
        if missing and is_quiet and self._fits(1):
            self.waiting.append(spare := Spare(missing[-1], self._config, self._installed))
            self._lives.start(self._live(spare))

    async def close(self) -> None:
        """Call it when no runtime is left."""
        for spare in list(self.waiting):
            self._end(spare)
        await self._lives.wait()

    def _wanted(self) -> list[RuntimeSpec]:
        """A spec for each spare that there should be, the most recently used agent's last."""
        settings, now = self._config.current().settings, time.monotonic()
        self._used = {name: used for name, used in self._used.items() if now - used < RECENT_SECONDS}
        wanted = []
        for name in self._used if settings.spare_runtimes else ():
            agent = settings.agents.get(name)
            if agent and agent.enabled and agent.uses_dsh and not error_of(agent):
                spec = without_peer(self._build_spec(name, agent, OPERATOR))
                failed, retry_at = self._failed.get(name, (None, 0))
                if spec.mode is Mode.JAIL and (spec != failed or now >= retry_at):
                    wanted += [spec] * settings.spare_runtimes
        return wanted

    def _fits(self, more: int) -> bool:
        count = len(self.waiting) + more
        return self._has_room(count, count * _SPARE_BYTES)

    def _end(self, spare: Spare) -> None:
        self.waiting.remove(spare)
        spare.stop()

    async def _live(self, spare: Spare) -> None:
        await spare.live()
        if spare in self.waiting:
            self.waiting.remove(spare)
        if not spare.failure:
            return
        agent = spare.spec.agent
        self._failed[agent] = spare.spec, time.monotonic() + RETRY_SECONDS
        if self._logged.get(agent) != spare.failure:
            self._logged[agent] = spare.failure
            extra = {"agent": agent, "reason": spare.failure}
            log.warning("An agent has no spare runtime, so each of its runtimes boots when it is needed.", extra=extra)
