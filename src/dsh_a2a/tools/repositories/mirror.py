"""The host's copy of one repository. Jails read it, and every checkout borrows its objects.

So it holds nothing that a conversation has published and no URL or credential, and no object is ever dropped from it.
"""

import asyncio
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.sandbox.deletion import delete

from .git import REMOTE, Origin, RepositoryError, git

PUBLISHED = "a2a/"  # how the branches that conversations publish begin
MAX_BYTES = 100 << 20  # of a patch, and of what is pushed at once

_BRANCHES = "refs/remotes/origin/"
_REFSPECS = (f"+refs/heads/*:{_BRANCHES}*", f"^refs/heads/{PUBLISHED}*", "+refs/tags/*:refs/tags/*")
_DEFAULT = "refs/default"  # where the server's HEAD is kept
_FETCH = (
    "fetch",
    "--quiet",
    "--prune",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-auto-gc",
    "--no-recurse-submodules",
)
COLLECT = (
    *("-c", "gc.autoDetach=false", "-c", "gc.cruftPacks=true", "-c", "gc.packRefs=false"),
    *("gc", "--auto", "--quiet", "--no-prune"),
)
_COMMIT_ID = re.compile("[0-9a-fA-F]{7,40}")
_COLLECT_EVERY = 50  # fetches
# A small pack can describe a huge object.
_BOUNDED = {"GIT_ALLOC_LIMIT": "256m"}


Refs = dict[str, str]  # what one fetch found: ids, by full name


def packed(refs: Refs) -> str:
    """The branches and tags, as the file `packed-refs`."""
    return "".join(f"{target} {name}\n" for name, target in refs.items() if name != _DEFAULT)


class Mirror:
    def __init__(self, path: Path, background: BackgroundTasks) -> None:
        self.path, self._background = path, background
        self._running: asyncio.Task[Refs] | None = None
        self._next: asyncio.Task[Refs] | None = None
        self._fetches = 0

    @property
    def was_fetched(self) -> bool:
        return (self.path.parent / "fetched").exists()

    async def fetch(self, origin: Origin, *, default_branch: bool) -> Refs:
        """Waits for a fetch that begins after this call. Those who wait together share one, and none cancels it."""
        if self._next is None:
            self._next = self._background.start(self._fetch(origin, default_branch))
        return await asyncio.shield(self._next)

    async def resolve(self, refs: Refs, ref: str) -> str:
        """The commit of a branch, a tag or an id. An empty `ref` is the default branch."""
        names = [_BRANCHES + ref.removeprefix("refs/heads/"), f"refs/tags/{ref.removeprefix('refs/tags/')}"]
        name = next((name for name in (names if ref else [_DEFAULT]) if name in refs), "")
        if name and not name.startswith("refs/tags/"):
            return refs[name]
        if name or _COMMIT_ID.fullmatch(ref):
            with suppress(RepositoryError):
                found = await git(self.path, "rev-parse", "--verify", f"{refs.get(name, ref)}^{{commit}}")
                return found.decode().strip()
        missing = Phrase("repository.noRef", "It has no branch, tag or commit {ref}.", ref=repr(ref[:200]))
        hidden = Phrase("repository.neverFetched", "Branches under {prefix} are never fetched.", prefix=PUBLISHED)
        raise RepositoryError(joined([missing, hidden if PUBLISHED in ref else ""]))

    async def read(self, commit: str, path: str) -> str:
        """The text of a file, or of the one that it links to. Empty if there is none."""
        with tempfile.TemporaryFile() as asked:
            os.pwrite(asked.fileno(), f"{commit}:{path}\n".encode(), 0)
            found = await git(self.path, "cat-file", "--batch", "--follow-symlinks", stdin=asked)
        heading, _, content = found.partition(b"\n")
        return content.decode(errors="replace").strip() if b" blob " in heading else ""

    async def push(self, origin: Origin, pack: BinaryIO, commit: str, branch: str, replacing: Collection[str]) -> None:
        """`pack` is untrusted, and stays out of the mirror. Only a commit in `replacing` may be overwritten."""
        with self.scratch() as folder:
            try:
                await git(folder, "init", "--quiet", "--bare", "--template=")
                (folder / "objects/info/alternates").write_text(f"{self.path}/objects\n")
                checked = ("--stdin", "--strict", "--threads=1", f"--max-input-size={MAX_BYTES}")
                await git(folder, "index-pack", *checked, stdin=pack, env=_BOUNDED)
                ref = f"refs/heads/{branch}"
                push, target = ("push", "--quiet"), (REMOTE, f"{commit}:{ref}")
                try:
                    await origin.git(folder, *push, *target)
                except RepositoryError as error:
                    if "[rejected]" not in str(error):
                        raise
                    listed = os.fsdecode(await origin.git(folder, "ls-remote", REMOTE, ref)).splitlines()
                    if not (found := next((each for each in replacing if f"{each}\t{ref}" in listed), None)):
                        raise RepositoryError(f"{branch} has commits that this conversation did not push.") from None
                    await origin.git(folder, *push, f"--force-with-lease={ref}:{found}", *target)
            finally:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that no jail sees. What is left in it after the block goes at the next `sweep`."""
        (parent := self.path.parent / "scratch").mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            with _lock_on(folder := Path(tempfile.mkdtemp(dir=parent))) as lock:
                if lock is not None and folder.exists():  # or else a sweep has just taken it
                    yield folder
                    return

    def sweep(self) -> None:
        """Deletes the scratch folders that no replica is using. It blocks."""
        for folder in self.path.parent.glob("scratch/*"):
            with _lock_on(folder) as lock:
                if lock is not None:
                    delete(folder)

    async def _fetch(self, origin: Origin, default_branch: bool) -> Refs:
        if self._running:
            await asyncio.wait([self._running])
        self._running, self._next = self._next, None
        async with self._locked() as lock:
            await asyncio.to_thread(self._remove_stale_locks)
            if not self.was_fetched:
                await git(self.path, "init", "--quiet", "--bare", "--template=")
            refspecs = [*_REFSPECS, *[f"+HEAD:{_DEFAULT}"] * default_branch]
            await origin.git(self.path, *_FETCH, REMOTE, *refspecs, keep_open=[lock])
            listed = await git(self.path, "for-each-ref", "--format=%(refname) %(objectname)")
            (self.path.parent / "fetched").touch()
        self._fetches += 1
        if self._fetches % _COLLECT_EVERY == 0:
            self._background.start(self._collect())
        return dict(os.fsdecode(line).split(" ") for line in listed.splitlines())

    async def _collect(self) -> None:
        """Refs are written only under the lock. Packing the objects may take minutes, and holds up no fetch."""
        async with self._locked() as lock:
            await git(self.path, "pack-refs", "--all", keep_open=[lock])
        await git(self.path, *COLLECT)

    def _remove_stale_locks(self) -> None:
        """Those of a git that was killed would fail every later fetch."""
        for pattern in ("config.lock", "packed-refs.*", "refs/**/*.lock"):
            for file in self.path.glob(pattern):
                file.unlink()

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[int]:
        """Replicas share the folder. Git inherits the lock, as it may outlive a server that crashes."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            with _lock_on(self.path.parent) as lock:
                if lock is not None:
                    yield lock
                    return
            await asyncio.sleep(0.05)


@contextmanager
def _lock_on(folder: Path) -> Iterator[int | None]:
    """A descriptor that holds the folder's lock. None if another does, or if the folder has gone."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        yield None
        return
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield descriptor
    finally:
        os.close(descriptor)
