"""The `Repositories` of `interfaces`, and the `Toolbox` with the tool that publishes a branch.

A context's memory records each checkout before it is made, so a run that is resumed begins from the same commit.
"""

import asyncio
import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from dsh_a2a import tracing
from dsh_a2a.background import BackgroundTasks
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings, RepositorySettings
from dsh_a2a.executor import Facts, File, Progress, Run, TaskFailed
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.interfaces import CallRecord, ContextRef, Tool, ToolResult, WorkingFolder
from dsh_a2a.sandbox import machine
from dsh_a2a.sandbox.file_access import WorkspaceError
from dsh_a2a.sandbox.moving import move_aside
from dsh_a2a.sandbox.workspace import Workspace

from .checkout import Checkout
from .git import Origin, RepositoryError
from .mirror import PUBLISHED, Mirror, Refs
from .work_trees import Start, WorkTrees

log = logging.getLogger(__name__)

PUBLISH = "publish"

_MEMORY_KEY = "checkout:{}"
_INSTRUCTIONS = "AGENTS.md"
_INSTRUCTION_CHARS = 32_000
_MESSAGE_CHARS = 10_000
_MAX_UNCONFIRMED = 100
_PLAIN_ID = re.compile("[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class _Record(Struct, omit_defaults=True):
    ref: str = ""
    commit: str = ""
    is_ready: bool = False  # in place, and set up
    has_begun: bool = False  # it has been ready once, so its commit stays
    has_patch: bool = False  # as the last task found
    published: str = ""  # the commit that was pushed last
    unconfirmed: list[str] = []  # those that it tried to push since, any of which may have arrived


def branch_of(run: Run) -> str:
    """A caller may choose any text as a context's id."""
    context = run.context_id
    if not _PLAIN_ID.fullmatch(context):
        context = "_" + hashlib.sha256(context.encode(errors="surrogatepass")).hexdigest()[:32]
    return f"{PUBLISHED}{run.peer}/{context}"


class GitRepositories:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._background = BackgroundTasks()
        self._mirrors: dict[Path, tuple[Mirror, WorkTrees]] = {}
        self._open: dict[str, RunCheckouts] = {}  # by task
        # By peer. The host's git is in no jail, so nothing else keeps one peer's from taking every core.
        self.git_slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(max(1, machine.cpus() // 2)))

    def start(self) -> None:
        settings = self._config.current().settings
        used = {name for agent in settings.agents.values() if agent.enabled for name in agent.repositories}
        for name in used & settings.repositories.keys():
            self._background.start(self._prepare(name, settings.repositories[name]))

    async def close(self) -> None:
        await self._background.cancel()

    @contextmanager
    def checkouts(self, run: Run, folder: WorkingFolder) -> Iterator["RunCheckouts"]:
        self._open[run.task_id] = opened = RunCheckouts(self, self._config, run, folder)
        try:
            yield opened
        finally:
            del self._open[run.task_id]

    def mirror(self, name: str, repository: RepositorySettings) -> tuple[Mirror, WorkTrees]:
        path = self._config.home.mirror(name, repository)
        if path not in self._mirrors:
            self._mirrors[path] = (mirror := Mirror(path, self._background)), WorkTrees(mirror, self._background)
        return self._mirrors[path]

    async def fetch(self, name: str, repository: RepositorySettings) -> Refs:
        mirror, _ = self.mirror(name, repository)
        return await mirror.fetch(Origin(self._config, name, repository), default_branch=not repository.ref)

    async def tools(self, settings: AgentSettings, *, files: bool) -> list[Tool]:
        if not (names := publishable(self._config, settings)) or not files:
            return []
        description = (
            "Pushes your work in a repository to this conversation's own branch on its server. "
            "Use it only when asked to publish or push. Changes that you have not committed go in one more commit."
        )
        properties = {
            "repository": {"type": "string", "enum": names},
            "message": {"type": "string", "description": "The commit message for changes that are not committed."},
        }
        return [Tool(PUBLISH, description, {"type": "object", "properties": properties, "required": ["repository"]})]

    async def call(
        self, run: Run, workspace: Workspace | None, name: str, arguments: Any, record: CallRecord | None = None
    ) -> ToolResult:
        # A grant that has been withdrawn ends at once, even for a task that is running.
        granted = publishable(self._config, self._config.current().settings.agents.get(run.agent, AgentSettings()))
        given = arguments if isinstance(arguments, dict) else {}
        repository, message = given.get("repository"), given.get("message") or f"Changes for {run.peer}"
        opened = self._open.get(run.task_id)
        if name != PUBLISH or repository not in granted or not (opened and opened.has(repository)):
            return ToolResult("That is not a repository that you may publish to.", is_error=True)
        if not isinstance(message, str) or len(message) > _MESSAGE_CHARS or "\0" in message:
            return ToolResult(f"The message must be text of at most {_MESSAGE_CHARS} characters.", is_error=True)
        try:
            with _explained(Phrase("repository.notPublished", "{name} was not published.", name=repository)):
                return ToolResult(await opened.publish(repository, message))
        except TaskFailed as error:
            return ToolResult(str(error), is_error=True)

    def cancel(self, context: ContextRef, task_id: str) -> None:
        """A push does not outlast its call."""

    async def _prepare(self, name: str, repository: RepositorySettings) -> None:
        mirror, trees = self.mirror(name, repository)
        with suppress(TaskFailed), _explained(f"The repository {name} cannot be fetched"):
            trees.prepare(await mirror.resolve(await self.fetch(name, repository), repository.ref))


def publishable(config: Config, agent: AgentSettings) -> list[str]:
    known = config.latest.settings.repositories
    return [name for name in agent.repositories if name in known and known[name].publish]


class RunCheckouts:
    """The `Checkouts` of `interfaces`."""

    def __init__(self, repositories: GitRepositories, config: Config, run: Run, folder: WorkingFolder) -> None:
        self.notices: list[str] = []
        self._repositories, self._config, self._run, self._folder = repositories, config, run, folder
        known = config.current().settings.repositories
        self._settings = {name: known[name] for name in run.settings.repositories if name in known}
        self._checkouts: dict[str, Checkout] = {}
        self._new: set[str] = set()
        self._too_large: dict[str, int] = {}  # the size of each checkout that the peer has no room for

    def has(self, name: str) -> bool:
        return name in self._checkouts

    async def prepare(self) -> AsyncGenerator[Progress | Facts]:
        run = self._run
        for name in run.settings.repositories:
            what = Phrase("repository.notCheckedOut", "The repository {name} cannot be checked out.", name=name)
            with _explained(what):
                if name not in self._settings or name not in self._folder.mirrors:
                    raise RepositoryError(
                        Phrase("repository.justChanged", "Its settings have just changed. Send the message again.")
                    )
                async for progress in self._prepare(name, run.ref if name == run.settings.repositories[0] else ""):
                    yield progress
        yield self._facts()

    async def briefing(self, *, is_first: bool) -> str:
        lines = [
            f"[The repository {name} is not checked out, because the caller has no room for it on disk. If you are "
            "asked to delete files, do so: each of its conversations has a folder in "
            f"{self._folder.workspace.seen_as.parent}. Do nothing else, and tell the caller why.]"
            for name in self._too_large
        ]
        for name, checkout in self._checkouts.items():
            lines.append(
                f"[The repository {name} is checked out in {checkout.seen_as}, from the commit {checkout.commit}. "
                f"Follow its {_INSTRUCTIONS} files. When you finish, the caller is sent all your changes there, "
                f"committed or not, as {name}.patch, so make no patch yourself.]"
            )
            if is_first or name in self._new:
                what = Phrase("repository.unread", "{file} of {name} cannot be read.", file=_INSTRUCTIONS, name=name)
                with _explained(what):
                    text = await self._mirror(name).read(checkout.commit, _INSTRUCTIONS)
                if text:
                    end = "It is cut short here, so read the rest" if text[_INSTRUCTION_CHARS:] else "End of the file"
                    lines += [f"[{name}/{_INSTRUCTIONS} follows.]", text[:_INSTRUCTION_CHARS], f"[{end}.]"]
        return "\n".join(lines)

    async def patches(self) -> AsyncGenerator[File | Facts]:
        failures = []
        for name, size in self._too_large.items():  # the task has done its work only if that was to make room
            async with self._run.host.workspace_room(size) as refusal:
                if refusal:
                    what = Phrase(
                        "repository.noRoom",
                        "The repository {name}, of {size} MB, cannot be checked out.",
                        name=name,
                        size=f"{size / 1e6:.1f}",
                    )
                    failures += [what, refusal]
        for name, checkout in self._checkouts.items():
            try:
                with _explained(Phrase("repository.noPatch", "{name}.patch could not be made.", name=name)):
                    async with checkout.patch() as (file, left_out):
                        self.notices += _leaving_out(f"{name}.patch", left_out)
                        if file:
                            metadata = {"repository": name, "baseCommit": checkout.commit}
                            yield File(f"{name}.patch", file, "text/x-diff", metadata)
                        await self._note_patch(name, has_patch=bool(file))
            except TaskFailed as error:
                failures.append(phrase_of(error))
        yield self._facts()
        if failures:
            raise TaskFailed(joined(failures))

    async def publish(self, name: str, message: str) -> str:
        record, branch = self._record(name), branch_of(self._run)
        assert record
        async with self._checkouts[name].pack(self._run.agent, message) as (pack, commit, left_out):
            if commit == record.commit and not (record.published or record.unconfirmed):
                raise RepositoryError("Nothing has changed.")
            origin = Origin(self._config, name, self._settings[name])
            own = [each for each in (record.published, *record.unconfirmed) if each]
            record.unconfirmed = [*record.unconfirmed, commit][-_MAX_UNCONFIRMED:]
            await self._remember(name, record)
            async with self._repositories.git_slots[self._run.peer]:
                await self._mirror(name).push(origin, pack, commit, branch, own)
            record.published, record.unconfirmed = commit, []
            await self._remember(name, record)
        return " ".join([f"The branch {branch} is now at {commit}.", *_leaving_out("It", left_out)])

    async def _prepare(self, name: str, asked: str) -> AsyncIterator[Progress]:
        settings, workspace = self._settings[name], self._folder.workspace
        record = self._record(name) or _Record()
        if record.commit and not record.is_ready:
            # The agent was never given it, and a set-up need not be one that can run twice.
            await self._folder.run(["rm", "-rf", "--", name], str(workspace.seen_as))
        await self._choose_ref(name, record, asked)
        mirror = self._mirror(name)
        is_there = record.is_ready and workspace.has_folder(name)
        if not (is_there and mirror.was_fetched):
            yield Progress(Phrase("progress.fetching", "Fetching {name}", name=name))
            refs = await self._repositories.fetch(name, settings)
        async with self._forgetting_refused_ref(name, record):
            record.commit = record.commit or await mirror.resolve(refs, record.ref or settings.ref)
        checkout = Checkout(self._folder, name, record.commit)
        if not is_there:
            yield Progress(
                Phrase("progress.checkingOut", "Checking out {name} at {commit}", name=name, commit=record.commit[:12])
            )
            async with self._repositories.git_slots[self._run.peer]:
                if not await self._place_if_it_fits(name, record, refs):
                    return
            if settings.setup:
                yield Progress(Phrase("progress.settingUp", "Setting up {name}", name=name))
                await checkout.set_up(settings.setup)
            record.ref, record.is_ready, record.has_begun = record.ref or settings.ref, True, True
            await self._remember(name, record)
            self._new.add(name)
        self._checkouts[name] = checkout

    async def _place_if_it_fits(self, name: str, record: _Record, refs: Refs) -> bool:
        """Without room the task still runs, or a full peer could not begin a conversation that deletes files."""
        size = await self._trees(name).size(record.commit)
        async with self._run.host.workspace_room(size) as refusal:
            if refusal:
                self._too_large[name] = size
                self.notices.append(
                    Phrase(
                        "notice.noRoom",
                        "{name} was not checked out for this task, as you had no room for it on disk.",
                        name=name,
                    )
                )
            else:
                await self._place(name, record, refs)
        return not refusal

    async def _place(self, name: str, record: _Record, refs: Refs) -> None:
        workspace = self._folder.workspace
        if record.has_begun:
            self.notices.append(
                Phrase(
                    "notice.checkoutGone",
                    "The checkout of {name} was gone, and was made again without its changes.",
                    name=name,
                )
            )
        with workspace.opened() as folder:
            if aside := move_aside(name, folder):
                self.notices.append(
                    Phrase(
                        "notice.movedAside",
                        "Something else was named {name}, and is now {aside}.",
                        name=name,
                        aside=aside,
                    )
                )
        record.is_ready = False
        await self._remember(name, record)
        start = Start(record.commit, refs, branch_of(self._run), self._run.agent, self._folder.mirrors[name])
        async with self._forgetting_refused_ref(name, record):
            await self._trees(name).place(start, workspace, name)

    async def _choose_ref(self, name: str, record: _Record, asked: str) -> None:
        """The caller's choice outlasts a failed fetch or set-up, so that the next message begins from that ref."""
        if record.has_begun:
            if asked not in ("", record.ref, record.commit):
                raise RepositoryError(
                    Phrase(
                        "repository.otherRef",
                        "This conversation began from another ref. Begin a new one for this metadata.ref.",
                    )
                )
        elif asked not in ("", record.ref):
            record.ref, record.commit = asked, ""
            await self._remember(name, record)
        elif not (self._run.resumption and self._run.resumption.is_resumed):
            record.commit = ""  # the ref may have been mended since a task failed

    @asynccontextmanager
    async def _forgetting_refused_ref(self, name: str, record: _Record) -> AsyncIterator[None]:
        """A ref that is unknown or unsupported must not fail the next message too."""
        try:
            yield
        except RepositoryError:
            if not record.has_begun:
                await self._remember(name, _Record())
            raise

    async def _note_patch(self, name: str, *, has_patch: bool) -> None:
        if (record := self._record(name)) and record.has_patch != has_patch:
            if not has_patch:
                self.notices.append(
                    Phrase(
                        "notice.undone",
                        "The changes to {name} were undone, so apply no earlier {name}.patch.",
                        name=name,
                    )
                )
            record.has_patch = has_patch
            await self._remember(name, record)

    def _mirror(self, name: str) -> Mirror:
        return self._repositories.mirror(name, self._settings[name])[0]

    def _trees(self, name: str) -> WorkTrees:
        return self._repositories.mirror(name, self._settings[name])[1]

    def _record(self, name: str) -> _Record | None:
        stored = self._run.memory.get(_MEMORY_KEY.format(name))
        return msgspec.convert(stored, _Record) if stored else None

    async def _remember(self, name: str, record: _Record) -> None:
        await self._run.host.remember(_MEMORY_KEY.format(name), msgspec.to_builtins(record))

    def _facts(self) -> Facts:
        facts = {}
        for name in self._checkouts:
            if record := self._record(name):
                published = {"branch": branch_of(self._run), "publishedCommit": record.published}
                facts[name] = {"baseCommit": record.commit} | (published if record.published else {})
        return Facts({"repositories": facts})


def _leaving_out(subject: str, left_out: list[str]) -> list[str]:
    return [Phrase("notice.leavesOut", "{subject} leaves out {what}.", subject=subject, what=each) for each in left_out]


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (RepositoryError, WorkspaceError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else phrase_of(error)
        log.warning("A step on a repository failed.", extra={"step": what, "reason": cause} | tracing.log_fields())
        raise TaskFailed(joined([what, cause])) from None
