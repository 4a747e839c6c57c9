"""Keeps the figures of `quota` current, and kills the commands of a peer that is full and goes on writing.

A command writes for a moment before it is killed. So that those moments do not add up, a peer that keeps trying must
wait twice as long each time before it may use a tool again.
"""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.engine.periodic import Periodic
from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.interfaces import Jail
from dsh_a2a.sandbox.disk_usage import written_bytes
from dsh_a2a.store.accounts import AccountId

from .folders import Folder
from .quota import AccountDisk, DiskQuotas
from .volumes import Ballast, Volume

log = logging.getLogger(__name__)

TICK_SECONDS = 0.2
STILL_TICKS = 10  # the most between two looks at the jails, while no volume moves
SLACK_BYTES = 2 << 20  # what a full peer's folders may grow by, since a task that deletes files adds to its history
FREE_TRIES = 2  # kills of a peer that was full already, before the first wait
FIRST_WAIT_SECONDS = 10
_WRITING_BYTES = 256 << 10  # in one tick
_GATE_SECONDS = 2
_FAILURE = "Disk space could not be watched"
_URGENT_PAUSES, _EARLY_PAUSES, _ROUTINE_PAUSES = 0.25, 10, 100  # between walks, in multiples of the cost of one
_JAILED_SECONDS, _IDLE_SECONDS = 5, 60  # the least pause between routine walks, with a jail and without


@dataclass(eq=False)
class _Writes:
    """What the watcher knows about the writing of one account's jails."""

    base: float | None = None  # what its folders held when its room ended or it was killed, or any less since
    was_full: bool = False  # at that time
    tries: int = 0
    waits_until: float = 0
    written: float = math.inf  # its processes' counter
    last_wrote: float = -math.inf
    filled: dict[Volume, float] = field(default_factory=dict)  # by volume that is low: its own part of the fall
    killing: asyncio.Task[None] | None = None


class DiskWatcher:
    def __init__(self, quotas: DiskQuotas, jails: Callable[[], Sequence[Jail]]) -> None:
        self.periodic = Periodic(self._tick, TICK_SECONDS)
        self._quotas, self._jails, self._ballast = quotas, jails, Ballast(quotas.home)
        self._writes: defaultdict[AccountDisk, _Writes] = defaultdict(_Writes)
        self._jailed: dict[AccountDisk, list[Jail]] = {}
        self._net_taken: dict[Volume, int] = {}
        self._full_ticks = 0
        self._ticks_to_look = self._moved = 0
        self._seen: Sequence[Jail] = ()
        self._idle_due: dict[AccountDisk, None] = {}
        self._background, self._idle_walks = BackgroundTasks(_FAILURE), BackgroundTasks(_FAILURE)

    async def close(self) -> None:
        await self._background.cancel()
        await self._idle_walks.cancel()
        self._ballast.close()

    async def tool_refusal(self, disk: AccountDisk) -> str:
        """Why the peer may use no tool now."""
        await self._until_measured(disk)
        if (wait := self._writes[disk].waits_until - time.monotonic()) > 0 and disk.room() < 0:
            again = Phrase(
                "refused.writing",
                "Commands kept writing, so no tool runs for {seconds} s. After that, only delete files.",
                seconds=math.ceil(wait),
            )
            return joined([disk.explain(), again])
        return ""

    @asynccontextmanager
    async def workspace_room(self, disk: AccountDisk, size: int) -> AsyncIterator[str]:
        """Holds room for `size` bytes that the host puts in the peer's workspace, or gives why there is none."""
        if not disk.folders:
            yield ""
            return
        await self._until_measured(disk)
        workspace = disk.folders[0]
        if not disk.fits_workspace(2 * size):  # an old figure will not do, and it may just have deleted files
            await workspace.measure()
        if not disk.fits_workspace(size):
            yield disk.explain(size)
            return
        disk.unstored += size
        try:
            yield ""
        finally:
            disk.unstored -= size
        workspace.count(size)

    async def _until_measured(self, disk: AccountDisk) -> None:
        """Waits a moment for the size from which the peer's writing counts."""
        writes = self._writes[disk]
        if writes.was_full:  # it may just have deleted files, and must not write as much again
            await self._quotas.refresh(disk)
            self._judge(disk)
        if writes.killing:
            await asyncio.wait([writes.killing])
        if writes.base is None:
            self._ticks_to_look = 0
            self.periodic.poke()
            with suppress(TimeoutError):
                async with asyncio.timeout(_GATE_SECONDS):
                    while writes.base is None:
                        await asyncio.sleep(0.01)

    async def _tick(self) -> None:
        self._ticks_to_look -= 1
        if self._ticks_to_look <= 0 or not await self._is_still():
            self._ticks_to_look, self._moved, self._seen = STILL_TICKS, self._moved_bytes(), self._jails()
            await self._look()

    async def _is_still(self) -> bool:
        """Whether nothing that matters can have been written since the last look, and there is nothing new to walk."""
        quotas = self._quotas
        if self._jails() != self._seen or any(not folder.amount for disk in quotas.wanted for folder in disk.folders):
            return False
        await asyncio.to_thread(quotas.volumes.read)
        is_low = any(volume.is_low for volume in list(quotas.volumes.values()))
        return not is_low and self._moved_bytes() - self._moved < _WRITING_BYTES

    def _moved_bytes(self) -> int:
        return sum(volume.taken + volume.freed for volume in list(self._quotas.volumes.values()))

    async def _look(self) -> None:
        quotas, jailed = self._quotas, defaultdict[AccountDisk, list[Jail]](list)
        for jail in self._seen:
            jailed[quotas.of(AccountId(jail.spec.agent, jail.spec.peer))].append(jail)
        pids = {disk: [pid for jail in jails for pid in jail.pids] for disk, jails in jailed.items()}
        _share_out({disk: pids.get(disk, []) for disk in (*self._jailed, *jailed)})
        self._jailed = jailed
        written = await asyncio.to_thread(self._read, pids)
        net_taken = {volume: volume.taken - volume.freed for volume in list(quotas.volumes.values())}
        falls = {volume: taken - self._net_taken.get(volume, taken) for volume, taken in net_taken.items()}
        self._net_taken = net_taken
        for disk in jailed:
            self._count_writes(disk, written[disk], falls)
        wanted, quotas.wanted = quotas.wanted, set()
        for disk in wanted:
            for folder in self._due(disk):
                if disk in jailed:
                    self._background.start(self._walk(disk, folder))
                else:
                    self._idle_due[disk] = None
        if self._idle_due and not self._idle_walks:
            self._idle_walks.start(self._walk_idle())
        for disk in jailed:
            self._judge(disk)

        is_killing = any(self._writes[disk].killing for disk in jailed)
        self._full_ticks = self._full_ticks + 1 if self._ballast.is_needed and not is_killing else 0
        if self._full_ticks * TICK_SECONDS >= 1:  # by now a jail that was filling the volume has been killed
            self._full_ticks = 0
            await asyncio.to_thread(self._ballast.release)

    def _read(self, pids: dict[AccountDisk, list[int]]) -> dict[AccountDisk, float]:
        if pids:
            self._ballast.fill()
        self._quotas.volumes.read()
        return {disk: written_bytes(each) for disk, each in pids.items()}

    def _count_writes(self, disk: AccountDisk, written: float, falls: dict[Volume, int]) -> None:
        """Counters see what a walk cannot, or not in time. They count overwrites too, so the volume must agree."""
        writes = self._writes[disk]
        added = written if written == math.inf else max(0, written - writes.written)
        writes.written = written
        if added >= _WRITING_BYTES:
            writes.last_wrote = time.monotonic()
        writes.filled = {
            volume: max(0, writes.filled.get(volume, 0) + min(added, falls.get(volume, 0)))
            for volume in disk.volumes
            if volume.is_low
        }

    def _has_written_lately(self, disk: AccountDisk, folder: Folder) -> bool:
        return disk in self._jailed and time.monotonic() - self._writes[disk].last_wrote < 1 + 3 * folder.seconds

    def _due(self, disk: AccountDisk) -> list[Folder]:
        return [folder for folder in disk.folders if not folder.is_being_walked and self._is_due(disk, folder)]

    def _is_due(self, disk: AccountDisk, folder: Folder) -> bool:
        if not folder.amount:
            return folder.has_paused(1)
        room, has_jail, added = disk.room(), disk in self._jailed, folder.most_added
        is_writing = self._has_written_lately(disk, folder)
        # With the volume low or nearly so, a walk cannot wait for the counters, which miss empty and reserved files.
        if has_jail and (added > folder.amount.volume.room or (is_writing and added > room)):
            return folder.has_paused(_URGENT_PAUSES)
        has_moved = added + folder.most_freed > SLACK_BYTES // 2
        may_have_changed = has_moved and (is_writing or added > room)
        if (has_jail and may_have_changed) or (room < 0 and folder.most_freed):
            return folder.has_paused(_EARLY_PAUSES)
        return folder.has_paused(_ROUTINE_PAUSES, _JAILED_SECONDS if has_jail else _IDLE_SECONDS)

    async def _walk(self, disk: AccountDisk, folder: Folder) -> None:
        await folder.measure()
        await self._quotas.read_stored(disk)
        if disk in self._jailed:
            self._judge(disk)

    async def _walk_idle(self) -> None:
        """The folders of peers with no jail are walked one at a time."""
        while self._idle_due:
            del self._idle_due[disk := next(iter(self._idle_due))]
            for folder in self._due(disk) if disk not in self._jailed else ():
                await folder.measure()

    def _judge(self, disk: AccountDisk) -> None:
        writes = self._writes[disk]
        if writes.killing:
            return
        if any(filled > max(volume.share, SLACK_BYTES) for volume, filled in writes.filled.items()):
            writes.killing = self._background.start(self._kill(disk))
        elif all(folder.amount for folder in disk.folders):
            size, room = disk.file_bytes, disk.room()
            if room >= 0:
                writes.tries, writes.waits_until = 0, 0
                if writes.was_full:  # the volume shows a deletion before a walk does
                    self._walk_all(disk)
            if room >= 0 or writes.base is None or size < writes.base or self._is_bystander(disk):
                writes.base, writes.was_full = size, room < 0
                return
            writes.base = max(writes.base, size + room)  # one walk can find much that was written while it had room
            if size > writes.base + SLACK_BYTES:
                writes.killing = self._background.start(self._kill(disk))

    def _walk_all(self, disk: AccountDisk) -> None:
        for folder in disk.folders:
            if not folder.is_being_walked:
                self._background.start(self._walk(disk, folder))

    def _is_bystander(self, disk: AccountDisk) -> bool:
        """Whether only other peers have been writing in its workspace."""
        return any(
            any(folder in other.folders and self._has_written_lately(other, folder) for other in self._jailed)
            and not self._has_written_lately(disk, folder)
            for folder in disk.folders[:1]
        )

    async def _kill(self, disk: AccountDisk) -> None:
        writes, reason = self._writes[disk], disk.explain()
        try:
            log.warning("A peer's commands were killed for disk space", extra=disk.account_id._asdict())
            advice = "Write no more, and do not try again. You may delete files that are not needed."
            for jail in self._jailed.get(disk, ()):
                await jail.kill_commands(
                    f"It wrote more than your caller has room for on disk. {advice} Tell the caller: {reason}"
                )
            writes.tries += writes.was_full
            if writes.tries > FREE_TRIES:
                writes.waits_until = time.monotonic() + FIRST_WAIT_SECONDS * 2 ** (writes.tries - FREE_TRIES - 1)
            await asyncio.to_thread(self._ballast.release)
            for folder in disk.folders:
                await folder.measure()
        finally:
            writes.base, writes.was_full, writes.filled, writes.killing = disk.file_bytes, disk.room() < 0, {}, None


def _share_out(pids: dict[AccountDisk, list[int]]) -> None:
    """A jail's unlinked files count with the first of its folders that is on their volume."""
    by_folder = defaultdict[Folder, list[int]](list)
    for disk, each in pids.items():
        firsts = {folder.amount and folder.amount.volume: folder for folder in reversed(disk.folders)}
        for folder in disk.folders:
            by_folder[folder] += each if folder in firsts.values() else ()
    for folder, each in by_folder.items():
        folder.pids = each
