"""The DSH side as the engine and the admin see it. It holds a process only while a context has used it lately."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import NamedTuple

import aiohttp

from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.path_safety import mount_refusal
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import ANONYMOUS, DSH_EXECUTORS, AgentSettings, SkillSettings
from dsh_a2a.config.trust import OPERATOR, Settling, is_in_doubt, is_trusted
from dsh_a2a.executor import Executor, Run, TaskFailed
from dsh_a2a.interfaces import SESSION_KEY, Budget, ContextRef, Jail, Repositories, Toolbox, Validation
from dsh_a2a.sandbox import machine, selection
from dsh_a2a.sandbox.watcher import WATCHER

from . import conversation_folder, spec
from .demo import DemoModel
from .listing import SkillLister
from .model.relay import RelayDeps
from .pool import Limits, Pool, PooledRuntime
from .profile import install
from .runtime import session_files, temp_folder
from .runtime.launch import shown_paths
from .runtime.runtime import Runtime
from .runtime.spare import without_peer
from .spares import Spares
from .spec import RuntimeSpec
from .turn import prompt
from .turn.turn import Turn, TurnDeps
from .validation import DshValidator

_TIDY_SECONDS = 0.5


class SessionStatus(NamedTuple):
    context_id: str
    session: str
    task_id: str | None  # None while it is idle
    idle_ms: int


class RuntimeStatus(NamedTuple):
    agent: str
    peer: str
    pid: int | None
    mode: str
    preset: str
    model: str
    sessions: list[SessionStatus]


class SpareStatus(NamedTuple):
    agent: str
    pid: int | None
    ready: bool


class DshStatus(NamedTuple):
    demo: bool
    sandbox_works: bool
    sandbox_reason: str
    waiting: int  # tasks that wait for a runtime
    pauses: int  # of tasks, to make room for others
    memory_bytes: int  # what the runtimes count for against the limit
    limits: Limits
    runtimes: list[RuntimeStatus]
    spares: list[SpareStatus]


class DshExecutor:
    """The `ExecutorKind` of `session` and `subagent`."""

    has_limited_capacity = can_resume = True
    parses_data = False

    def __init__(
        self,
        config: Config,
        budget: Budget,
        toolbox: Toolbox,
        repositories: Repositories | None = None,
        *,
        demo: bool = False,
    ) -> None:
        self._config, self._budget, self._toolbox, self._repositories = config, budget, toolbox, repositories
        self._demo = DemoModel() if demo else None
        self._settling = Settling(config)
        self._pool = Pool(self._create_for_peer, self._limits)
        self._spares = Spares(config, self._installed, self._build_spec, self._pool.has_room)
        self._skills = SkillLister(self._create, self._installed)
        self._validator = DshValidator(config, demo=demo)
        self._checked = config.current().settings  # what the jails' mounts were last checked against
        self._loading: asyncio.Task[install.DshInstall] | None = None

    async def start(self, peer_id_key: bytes) -> None:
        if self._demo:
            await self._demo.start()
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
        demo = self._demo.upstream if self._demo else None
        self._relay_deps = RelayDeps(self._config, self._budget, session, demo, peer_id_key)
        self._deps = TurnDeps(self._pool, self._relay_deps, self._toolbox, self._repositories)
        self._background = [asyncio.create_task(self._warm()), asyncio.create_task(self._tidy())]

    async def close(self) -> None:
        tasks = [*self._background, *filter(None, [self._loading])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self._skills.close(), self._pool.close(), return_exceptions=True)
        await self._spares.close()
        await self._relay_deps.session.close()
        if self._demo:
            await self._demo.close()

    def runs(self, executor: str) -> bool:
        return executor in DSH_EXECUTORS

    async def validate(self, name: str, agent: AgentSettings) -> Validation | None:
        return await self._validator.validate(name, agent)

    @asynccontextmanager
    async def acquire(self, run: Run, executor: str, on_wait: Callable[[], Awaitable[None]]) -> AsyncIterator[Executor]:
        spec = self._build_spec(run.agent, run.settings, run.peer)
        if refusal := await self._budget.reason_to_stop(run.agent, run.peer, run.task_id):
            raise TaskFailed(refusal)
        if not run.anonymous:
            self._spares.note_use(run.agent)
        skills = await self._loadable_skills(run)
        async with WATCHER.task(run.peer), self._pool.reservation(run, spec, on_wait) as reservation:
            if SESSION_KEY not in run.memory:
                # Chosen now, the id is stored with the task's start and needs no commit of its own.
                await run.host.remember(SESSION_KEY, str(uuid.uuid4()))
                await conversation_folder.choose(run)
            yield lambda _: Turn(self._deps, reservation, executor, skills).updates()

    async def skills(self, agent: str, settings: AgentSettings) -> Sequence[SkillSettings]:
        if not settings.uses_dsh or error_of(settings):
            return ()
        return await self._skills.of(self._build_spec(agent, settings, spec.NOBODY))

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        self._toolbox.cancel(context, task_id)
        runtimes = [pooled for pooled in self._runtimes_of(context) if pooled.runtime.used_tools]
        for pooled in runtimes:
            pooled.tainted = True
            self._pool.end_if_spent(pooled)
        await asyncio.gather(*(asyncio.wait([pooled.life]) for pooled in runtimes if pooled.runtime.lost))

    async def release(self, context: ContextRef) -> None:
        self._toolbox.cancel(context, "")
        sessions = [(pooled, pooled.sessions.get(context.context_id)) for pooled in self._runtimes_of(context)]
        if closing := [
            self._pool.evict(pooled, resident) for pooled, resident in sessions if resident and not resident.reservation
        ]:
            await asyncio.wait(closing)

    async def erase(self, context: ContextRef) -> None:
        await self.release(context)
        if session := context.memory.get(SESSION_KEY):
            data = self._config.home.runtime_data(context.agent, context.peer)
            await asyncio.to_thread(session_files.erase, data, session)
        agent = self._config.current().settings.agents.get(context.agent)
        isolation = agent.isolation if agent else None
        await asyncio.to_thread(conversation_folder.erase, self._config.home, isolation, context)

    def jails(self) -> Sequence[Jail]:
        return [pooled.runtime for pooled in self._pool.runtimes]

    async def halt(self) -> None:
        await self._pool.halt()

    def status(self) -> DshStatus:
        probe, now = selection.JAIL.probe(), time.monotonic()
        return DshStatus(
            demo=self._demo is not None,
            sandbox_works=probe.works,
            sandbox_reason=probe.reason,
            waiting=len(self._pool.waiting),
            pauses=self._pool.pauses,
            memory_bytes=self._pool.memory_bytes,
            limits=self._limits(),
            runtimes=[_describe(pooled, now) for pooled in self._pool.runtimes],
            spares=[SpareStatus(each.spec.agent, each.pid, each.is_ready) for each in self._spares.waiting],
        )

    def _limits(self) -> Limits:
        settings = self._config.current().settings
        memory = settings.max_runtime_memory_bytes
        return Limits(settings.max_runtimes, machine.memory_bytes() // 2 if memory is None else memory, machine.cpus())

    def _build_spec(self, name: str, agent: AgentSettings, peer: str) -> RuntimeSpec:
        config = self._config
        return spec.build_spec(config.home, config.current().settings, name, agent, peer, demo=bool(self._demo))

    def _create(self, spec: RuntimeSpec) -> Runtime:
        return Runtime(spec, self._relay_deps, self._installed)

    def _create_for_peer(self, spec: RuntimeSpec) -> Runtime:
        # The pool counts the runtime once it has it.
        asyncio.get_running_loop().call_soon(self._spares.make_room)
        return Runtime(spec, self._relay_deps, self._installed, self._spares.take(spec))

    def _runtimes_of(self, context: ContextRef) -> list[PooledRuntime]:
        return [pooled for pooled in self._pool.runtimes if pooled.key == (context.agent, context.peer)]

    async def _installed(self) -> install.DshInstall:
        loading = self._loading
        if loading is None or (loading.done() and (loading.exception() or not loading.result().profile.exists())):
            loading = self._loading = asyncio.create_task(install.load(self._config.home))
        return await asyncio.shield(loading)

    async def _loadable_skills(self, run: Run) -> list[str]:
        """Those on the caller's card."""
        on_card: list[SkillSettings] = []
        if prompt.mentions_a_skill(run):
            card = run.settings.card
            on_card += card.skills or await self.skills(run.agent, run.settings)
            on_card += [] if run.anonymous else card.extended_skills
        return [run.skill, *(skill.id for skill in on_card)]

    async def _warm(self) -> None:
        agents = self._config.current().settings.agents
        for name, agent in agents.items():
            if agent.enabled and agent.uses_dsh and not error_of(agent):
                await asyncio.to_thread(temp_folder.sweep)
                with suppress(install.InstallError):
                    await self._installed()
                if not agent.card.skills:
                    await self.skills(name, agent)

    async def _tidy(self) -> None:
        """Frees what has been idle too long, and retires runtimes whose settings have changed."""
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            has_settled = self._settling.has_settled()
            await self._stop_exposing()
            common_spec = cache(self._common_spec)
            for pooled in self._pool.runtimes:
                self._review(pooled, has_settled, common_spec)
            self._pool.dispatch()
            self._spares.review()
            WATCHER.max_memory_bytes = self._limits().memory_bytes

    async def _stop_exposing(self) -> None:
        """Ends each jail with a mount in which an edit of the config has put something private."""
        home, settings = self._config.home, self._config.current().settings
        if settings is self._checked:
            return
        self._checked = settings
        mounted = [(each.runtime, shown_paths(home, each.runtime.spec)) for each in self._pool.runtimes]
        for path in {path for _, paths in mounted for path in paths}:
            if refusal := await asyncio.to_thread(mount_refusal, path, settings, home):
                for runtime in (runtime for runtime, paths in mounted if path in paths):
                    runtime.abort(f"{path} may no longer be mounted. {refusal}")

    def _common_spec(self, name: str, is_anonymous: bool) -> RuntimeSpec:
        agent = self._config.current().settings.agents[name]
        return without_peer(self._build_spec(name, agent, ANONYMOUS if is_anonymous else OPERATOR))

    def _review(
        self, pooled: PooledRuntime, has_settled: bool, common_spec: Callable[[str, bool], RuntimeSpec]
    ) -> None:
        snapshot, (name, peer) = self._config.current(), pooled.key
        agent = snapshot.settings.agents.get(name)
        if agent and agent.enabled and is_trusted(snapshot, pooled.key):
            pooled.outdated |= common_spec(name, peer == ANONYMOUS) != without_peer(pooled.runtime.spec)
        else:
            # Ending a jail ends what the peer left running in it, which a half-written config must not cost.
            pooled.outdated |= has_settled and not is_in_doubt(self._config, pooled.key)
        if agent and agent.context_idle_ttl_ms:
            expired = time.monotonic() - agent.context_idle_ttl_ms / 1000
            pooled.outdated |= not pooled.reservations and pooled.used < expired
            for resident in pooled.idle_sessions:
                if resident.used < expired:
                    self._pool.evict(pooled, resident)


def _describe(pooled: PooledRuntime, now: float) -> RuntimeStatus:
    spec = pooled.runtime.spec
    sessions = [
        SessionStatus(
            context_id=resident.context_id,
            session=resident.session,
            task_id=resident.reservation.run.task_id if resident.reservation else None,
            idle_ms=0 if resident.reservation else int((now - resident.used) * 1000),
        )
        for resident in pooled.sessions.values()
    ]
    return RuntimeStatus(spec.agent, spec.peer, pooled.runtime.pid, spec.mode.value, spec.preset, spec.model, sessions)
