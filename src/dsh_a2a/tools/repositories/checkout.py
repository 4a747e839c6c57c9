"""One conversation's checkout of one repository, once it is in the workspace. All git on it runs in the jail.

What comes back from there is untrusted: it is read as a file with no link followed, and its size is bounded.
"""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dsh_a2a.i18n import Phrase
from dsh_a2a.interfaces import WorkingFolder
from dsh_a2a.sandbox.file_access import WorkspaceError

from .git import RepositoryError, too_slow
from .mirror import MAX_BYTES

_SCRIPT = Path(__file__).with_name("in_jail.sh").read_text()
_SECONDS = 600


class Checkout:
    def __init__(self, folder: WorkingFolder, name: str, commit: str) -> None:
        self.name, self.commit = name, commit
        self.seen_as = str(folder.workspace.seen_as / name)
        self._folder = folder
        self._one_at_a_time = asyncio.Lock()

    async def set_up(self, command: str) -> None:
        """What it does is none of the conversation's changes. Git ignores the files that it adds from then on."""
        status, output = await self._folder.run(["bash", "--norc", "-ec", command], self.seen_as)
        if status:
            raise RepositoryError(
                Phrase(
                    "repository.setupFailed",
                    "Its set-up command failed with status {status}: {output}",
                    status=status,
                    output=output,
                )
            )
        await self._run("note-set-up")

    @asynccontextmanager
    async def patch(self) -> AsyncIterator[tuple[BinaryIO | None, list[str]]]:
        """None if nothing has changed. It comes with a phrase for each kind of thing that it leaves out."""
        async with self._result("patch") as (file, output):
            yield file if os.fstat(file.fileno()).st_size else None, _left_out(output)

    @asynccontextmanager
    async def pack(self, agent: str, message: str) -> AsyncIterator[tuple[BinaryIO, str, list[str]]]:
        """The objects of a commit that holds every change, its id, and what it leaves out."""
        async with self._result("pack", agent, message) as (file, output):
            if not (found := re.search(r"^commit ([0-9a-f]{40})\Z", output, re.M)):
                raise RepositoryError(Phrase("repository.noCommit", "git named no commit."))
            yield file, found[1], _left_out(output)

    @asynccontextmanager
    async def _result(self, action: str, *arguments: str) -> AsyncIterator[tuple[BinaryIO, str]]:
        workspace, path = self._folder.workspace, f".{self.name}.out"
        async with self._one_at_a_time:
            try:
                output = await self._run(action, *arguments)
                with workspace.open(path) as file:
                    if os.fstat(file.fileno()).st_size > MAX_BYTES:
                        raise RepositoryError(
                            Phrase(
                                "repository.largeChanges",
                                "The changes take more than the limit of {limit} MiB.",
                                limit=MAX_BYTES >> 20,
                            )
                        )
                    yield file, output
            finally:
                with suppress(WorkspaceError):
                    workspace.remove(path)

    async def _run(self, action: str, *arguments: str) -> str:
        folder = self._folder
        known = (action, self.name, folder.mirrors[self.name], self.commit, str(MAX_BYTES))
        try:
            async with asyncio.timeout(_SECONDS):
                # Through `env` it does not get `isolation.env`, whose PATH may lead to programs of the agent's.
                argv = ["env", "bash", "--norc", "-c", _SCRIPT, "git", *known, *arguments]
                status, output = await folder.run(argv, str(folder.workspace.seen_as))
        except TimeoutError:
            raise too_slow(_SECONDS) from None
        if huge := _reported("huge", output):
            raise RepositoryError(
                Phrase(
                    "repository.largeFiles",
                    "These files are over the limit of {limit} MiB: {files}.",
                    limit=MAX_BYTES >> 20,
                    files=huge,
                )
            )
        if status:
            raise RepositoryError(
                Phrase(
                    "repository.failedInJail",
                    "git failed in the jail with status {status}: {output}",
                    status=status,
                    output=output,
                )
            )
        return output


def _left_out(output: str) -> list[str]:
    left_out: list[str] = []
    if paths := _reported("nested", output):
        left_out.append(Phrase("notice.nested", "the nested git repositories {paths}", paths=paths))
    if paths := _reported("set-up", output):
        left_out.append(Phrase("notice.setUpEdits", "the set-up's edits to {paths}", paths=paths))
    return left_out


def _reported(kind: str, output: str) -> str:
    return ", ".join(re.findall(rf"^{kind}: (.+)$", output, re.M))
