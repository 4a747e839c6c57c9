"""Makes checkouts where no jail can reach, and then moves each into a workspace. The host never runs git in it again.

Writing the files is most of the cost, so one work tree is kept ready and only brought to the commit that is wanted.
"""

import asyncio
import os
import re
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from dsh_a2a import fairness
from dsh_a2a.background import BackgroundTasks
from dsh_a2a.i18n import Phrase
from dsh_a2a.sandbox.disk_usage import ENTRY_BYTES
from dsh_a2a.sandbox.moving import move_in
from dsh_a2a.sandbox.workspace import Workspace

from .git import RepositoryError, git
from .mirror import Mirror, Refs, packed

_CONFIG = """\
[core]
\trepositoryformatversion = 0
[gc]
\tauto = 0
[user]
\tname = {agent}
\temail = {agent}@a2a.invalid
"""
_NAMES_SHOWN = 5
_LISTED_SIZE = re.compile(rb" (\d+|-)\t.*")  # a folder has a dash
_REST_SECONDS = 0.5  # the next tree is not written while the conversation that took the last one is starting


class Start(NamedTuple):
    """What one conversation's checkout begins with."""

    commit: str
    refs: Refs
    branch: str
    agent: str
    mirror_seen_as: str


class _Tree(NamedTuple):
    path: Path
    commit: str
    unsupported: str
    scratch: ExitStack


class WorkTrees:
    def __init__(self, mirror: Mirror, background: BackgroundTasks) -> None:
        self._mirror, self._background = mirror, background
        self._ready: asyncio.Task[_Tree] | None = None
        self._is_wanted = asyncio.Event()
        self._last_size = "", 0  # a commit's

    def prepare(self, commit: str) -> None:
        if self._ready is None:
            self._is_wanted = asyncio.Event()
            self._ready = self._background.start(self._make_ahead(commit, self._is_wanted))

    async def size(self, commit: str) -> int:
        """About what its checkout takes on disk."""
        known, size = self._last_size
        if commit != known:
            listed = await git(self._mirror.path, "ls-tree", "-r", "-t", "--long", commit)
            self._last_size = commit, (size := await fairness.compute(len(listed), _on_disk, listed))
        return size

    async def place(self, start: Start, workspace: Workspace, name: str) -> None:
        """The checkout appears whole or not at all. Raises `RepositoryError`, `WorkspaceError` or `OSError`."""
        tree = await self._make(start.commit, await self._take())
        if tree.unsupported:
            self._ready = self._ready or self._background.start(self._make(tree.commit, tree))
            raise RepositoryError(tree.unsupported)
        with tree.scratch:
            await fairness.in_thread(_hand_over, tree.path, start, workspace, name)
        self.prepare(start.commit)

    async def _make_ahead(self, commit: str, is_wanted: asyncio.Event) -> _Tree:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_wanted.wait(), _REST_SECONDS)
        self._background.start(asyncio.to_thread(self._mirror.sweep))
        await self.size(commit)  # it is kept, which spares the next conversation the wait
        return await self._make(commit, None)

    async def _take(self) -> _Tree | None:
        ready, self._ready = self._ready, None
        self._is_wanted.set()
        try:
            return await ready if ready else None
        except (RepositoryError, OSError):
            return None

    async def _make(self, commit: str, earlier: _Tree | None) -> _Tree:
        if earlier and earlier.commit == commit:
            return earlier
        with earlier.scratch if earlier else ExitStack() as scratch:
            path = earlier.path if earlier else scratch.enter_context(self._mirror.scratch()) / "tree"
            if earlier:
                # Git would read each file of the same second as the index again, though nothing can have changed one.
                os.utime(path / ".git/index", (time.time() + 1,) * 2)
            else:
                await git(path.parent, "init", "--quiet", "--template=", path.name)
                (path / ".git/objects/info/alternates").write_text(f"{self._mirror.path}/objects\n")
            await git(path, "read-tree", "--reset", "-u", *([earlier.commit] if earlier else []), commit)
            return _Tree(path, commit, await unsupported(path), scratch.pop_all())


async def unsupported(folder: Path, env: dict[str, str] | None = None) -> str:
    """Why a checkout of what is in the index would be incomplete. Empty if it would not."""
    entries, large = await asyncio.gather(
        git(folder, "ls-files", "-z", "--stage", env=env),
        git(folder, "ls-files", "-z", "--", ":(attr:filter=lfs)", env=env),
    )
    submodules = [
        entry.partition(b"\t")[2].partition(b"\0")[0] for entry in (b"\0" + entries).split(b"\x00160000 ")[1:]
    ]
    for feature, paths in (("submodules", submodules), ("Git LFS", large.split(b"\0")[:-1])):
        if paths:
            names = b", ".join(paths[:_NAMES_SHOWN]).decode(errors="replace")
            return Phrase(
                "repository.unsupported",
                "It uses {feature} ({names}), which this server does not support.",
                feature=feature,
                names=names,
            )
    return ""


def _on_disk(listed: bytes) -> int:
    sizes = (int(found[1].replace(b"-", b"0")) for found in _LISTED_SIZE.finditer(listed))
    return sum(max(1, -(-size // ENTRY_BYTES)) for size in sizes) * ENTRY_BYTES


def _hand_over(tree: Path, start: Start, workspace: Workspace, name: str) -> None:
    files = {
        "config": _CONFIG.format(agent=start.agent),
        "objects/info/alternates": f"{start.mirror_seen_as}/objects\n",
        "packed-refs": packed(start.refs),
        "HEAD": f"ref: refs/heads/{start.branch}\n",
        f"refs/heads/{start.branch}": f"{start.commit}\n",
        "info/exclude": "",
    }
    for path, text in files.items():
        (file := tree / ".git" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.fsencode(text))
    with workspace.opened() as folder:
        move_in(tree, name, folder)
