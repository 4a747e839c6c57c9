"""What each peer has stored with an agent, and what it may still add: `isolation.maxDiskBytes`.

A peer is *full* when it is over its quota, or has taken its share of a volume that is low. Nothing of its is deleted
for that. It can still run small tasks, so that it can delete files and is never locked out.
"""

import asyncio
import math
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.executor import TaskFailed
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.store import accounts, stored_bytes
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.database import Unavailable
from dsh_a2a.store.writer import Store

from .folders import Folder
from .volumes import Amount, Volume, Volumes

SMALL_MESSAGE_BYTES = 64 << 10  # a peer that is full may still send this much
SMALL_OUTPUT_BYTES = 256 << 10  # and its task may put out this much
ALLOWANCE_BYTES = 4 << 20  # and all of its tasks may store this much, with their histories
ALLOWANCE_SECONDS = 3600  # in this time

_NO_SETTINGS = AgentSettings()


class DiskUsage(NamedTuple):
    workspace_bytes: int
    history_bytes: int
    task_bytes: int  # stored tasks and delivered files
    quota_bytes: int  # 0 for none

    @property
    def total_bytes(self) -> int:
        return self.workspace_bytes + self.history_bytes + self.task_bytes


@lru_cache(maxsize=16)
def default_quota(volume_bytes: int) -> int:
    """A tenth of the volume, but 20 GB if that is no more than a quarter, and never less than 2 GB."""
    return max(volume_bytes // 10, min(20 * 10**9, volume_bytes // 4), 2 * 10**9)


class AccountDisk:
    """One account's data, as this replica last saw it."""

    def __init__(self, account_id: AccountId, home: Volume) -> None:
        self.account_id = account_id
        self.settings: AgentSettings | None = None
        self.folders: list[Folder] = []  # the workspace and the histories, if the agent runs DSH
        self.unstored = 0  # of output, files and checkouts that its runs are storing
        self.slow_walk = asyncio.Lock()  # so that its tasks share one
        self._home = home
        self.stored = 0  # its tasks and their files
        self._stored: Amount | None = None
        self._allowance_ends, self._allowance_start = -math.inf, 0

    def set_stored(self, size: int) -> None:
        self.stored = size
        if self._stored:
            self._stored.set(size)
        else:
            self._stored = Amount(self._home, size)

    @property
    def file_bytes(self) -> int:
        return sum(folder.bytes for folder in self.folders)

    @property
    def volumes(self) -> set[Volume]:
        return {self._home, *(folder.amount.volume for folder in self.folders if folder.amount)}

    def usage(self) -> DiskUsage:
        workspace, histories = [folder.bytes for folder in self.folders] or (0, 0)
        return DiskUsage(workspace, histories, self.stored + self.unstored, self._quota())

    def room(self) -> float:
        """What it may still add. Below 0, it is full."""
        if not (self.folders or self._home.is_low):  # the busy path of a function executor
            return (self._quota() or math.inf) - self.stored - self.unstored
        return min(self._room_in_quota(), *map(self._room_on, self.volumes))

    @property
    def may_have_made_room(self) -> bool:
        """Whether it is full only by the figure of a large folder, whose volume has since gained enough."""
        return 0 < -self.room() <= sum(folder.most_freed for folder in self.folders if not folder.is_quick)

    def fits(self, size: int) -> bool:
        """Whether the host may store this much more for it."""
        return size <= self.room() and size <= self._home.room

    def fits_workspace(self, size: int) -> bool:
        workspace = self.folders[0].amount
        return size <= self.room() and (not workspace or size <= workspace.volume.room)

    def explain(self, size: int = 0) -> str:
        """Why `size` does not fit, and what the peer can do."""
        usage = self.usage()
        if size <= self._room_in_quota():
            problem = Phrase("disk.low", "The server's disk is nearly full, and you have no share of it left")
            asked = Phrase("disk.tell", "tell the operator")
        else:
            shares = Phrase("disk.tasks", "{size} of stored tasks and delivered files", size=_size(usage.task_bytes))
            if self.folders:
                shares = Phrase(
                    "disk.shares",
                    "{workspace} in the workspace, {histories} of histories, {tasks}",
                    workspace=_size(usage.workspace_bytes),
                    histories=_size(usage.history_bytes),
                    tasks=shares,
                )
            problem = Phrase(
                "disk.used",
                "You use {used} of your disk quota of {quota} (isolation.maxDiskBytes): {shares}",
                used=_size(usage.total_bytes),
                quota=_size(usage.quota_bytes),
                shares=shares,
            )
            asked = Phrase(
                "disk.ask", "ask the operator to delete your old tasks (`dsh-a2a task delete`) or to raise the quota"
            )
        if usage.workspace_bytes > usage.total_bytes // 100:
            return Phrase(
                "disk.deleteOr",
                "{problem}. Have the agent delete files in the workspace, or {asked}.",
                problem=problem,
                asked=asked,
            )
        return Phrase("disk.please", "{problem}. Please {asked}.", problem=problem, asked=asked)

    def check_message(self, stored: int, size: int) -> None:
        """`stored` is the store's figure, read under the account's lock. Raises `A2AError`."""
        self.set_stored(stored)
        if self.fits(size):
            self._allowance_ends = -math.inf
            return
        if size > SMALL_MESSAGE_BYTES:
            small = f"Until then, only a message of up to {SMALL_MESSAGE_BYTES >> 10} KiB is taken."
            raise A2AError(Fault.QUOTA_EXCEEDED, f"The message does not fit. {self.explain(size)} {small}")
        kept = stored + self.usage().history_bytes
        if (now := time.monotonic()) >= self._allowance_ends:
            self._allowance_ends, self._allowance_start = now + ALLOWANCE_SECONDS, kept
        self._allowance_start = min(self._allowance_start, kept)
        if kept - self._allowance_start >= ALLOWANCE_BYTES:
            wait = math.ceil(self._allowance_ends - now)
            again = f"Small messages are taken again in {wait} s."
            raise A2AError(Fault.QUOTA_EXCEEDED, f"{self.explain(size)} {again}", retry_after=wait)

    def _quota(self) -> int:
        if (quota := (self.settings or _NO_SETTINGS).isolation.max_disk_bytes) is not None:
            return quota
        if self.folders and (workspace := self.folders[0].amount):
            return default_quota(max(self._home.size, workspace.volume.size))
        return default_quota(self._home.size)

    def _room_in_quota(self) -> float:
        return (self._quota() or math.inf) - self.stored - self.unstored - self.file_bytes

    def _room_on(self, volume: Volume) -> float:
        if not volume.is_low:
            return math.inf
        amounts = (self._stored, *(folder.amount for folder in self.folders))
        added = sum(amount.added_while_low for amount in amounts if amount and amount.volume is volume)
        return volume.share - added - (self.unstored if volume is self._home else 0)


class Taken:
    """Room for what a run is storing. It counts against the quota until the store's own figure includes it."""

    __slots__ = ("bytes", "disk")

    def __init__(self, disk: AccountDisk) -> None:
        self.disk, self.bytes = disk, 0

    def add(self, size: int, what: str) -> None:
        if not self.disk.fits(size):
            raise TaskFailed(
                Phrase("disk.noRoom", "{what} does not fit. {why}", what=what, why=self.disk.explain(size))
            )
        self.disk.unstored += size
        self.bytes += size

    def release(self) -> None:
        self.disk.unstored -= self.bytes
        self.bytes = 0


class DiskQuotas:
    def __init__(self, config: Config, store: Store) -> None:
        self.volumes = Volumes()
        self.home = self.volumes.holding(config.home.root)
        self.wanted: set[AccountDisk] = set()  # those with folders that have been asked about, for the watcher
        self._config, self._store = config, store
        self._accounts: dict[AccountId, AccountDisk] = {}
        self._folders: dict[Path, Folder] = {}  # by path, since peers can share a workspace

    def of(self, account_id: AccountId) -> AccountDisk:
        if not (disk := self._accounts.get(account_id)):
            disk = self._accounts[account_id] = AccountDisk(account_id, self.home)
        settings = self._config.latest.settings.agents.get(account_id.agent)
        if settings and settings is not disk.settings:
            disk.settings, home, (agent, peer) = settings, self._config.home, account_id
            paths = (home.workspace(agent, settings.isolation, peer), home.runtime_data(agent, peer))
            disk.folders = [
                self._folders.setdefault(path, Folder(path, self.volumes)) for path in paths if settings.uses_dsh
            ]
        if disk.folders:
            self.wanted.add(disk)
        return disk

    async def every_usage(self) -> dict[AccountId, DiskUsage]:
        """Of each account that has stored a task. It waits for no walk, so a folder's size may be a minute old."""
        usage = {}
        for number, (account_id, size) in enumerate(
            (await stored_bytes.by_account(self._store.database.background)).items()
        ):
            usage[account_id] = self.of(account_id).usage()._replace(task_bytes=size)
            if number % 256 == 255:
                await asyncio.sleep(0)
        return usage

    async def read_stored(self, disk: AccountDisk) -> None:
        with suppress(Unavailable):
            if account := await accounts.find(self._store.reader, disk.account_id):
                disk.set_stored(account.stored_bytes)

    async def is_full(self, disk: AccountDisk) -> bool:
        """For certain, though it may just have deleted files. It waits for no slow walk."""
        await self.refresh(disk)
        return disk.room() < 0 and not disk.may_have_made_room

    async def give_back(self, taken: Taken) -> None:
        """What a run has taken is by now in the store's figure, or will never be."""
        try:
            await self.read_stored(taken.disk)
        finally:
            taken.release()

    async def refresh(self, disk: AccountDisk, *, patiently: bool = False) -> None:
        """Brings the figures up to date, as far as that is quick or, `patiently`, could show that it is not full."""
        await self.read_stored(disk)
        for folder in disk.folders:
            if folder.amount and folder.is_quick:
                await folder.measure()
        await asyncio.to_thread(self.volumes.read)
        if patiently and disk.may_have_made_room:
            async with disk.slow_walk:
                for folder in disk.folders:
                    if disk.may_have_made_room and not folder.is_quick:
                        await folder.measure()


def _size(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 10**9 else f"{size / 1e6:.1f} MB"
