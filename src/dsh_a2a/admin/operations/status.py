"""How the server is doing, and whether anything has changed. Both answer even while the store does not.

The cursor for changes is a digest of the state itself, so it holds across replicas.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from dsh_a2a.admin import resources
from dsh_a2a.admin.chat_filter import Shown
from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.admin.resources import PeerResources
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms

from .fields import task_counts, when

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext
    from dsh_a2a.dsh.executor import RuntimeStatus
    from dsh_a2a.tools.mcp_servers.catalog import KnownServer

WAIT_SECONDS = 20
_POLL_SECONDS = 0.4  # also the least time between two answers, however busy the server is
_SEEN_MS = 10_000


class StoreState(Reply):
    kind: Shown[Literal["postgresql", "sqlite"]]
    failure: str | None


class ReplicaState(Reply):
    name: Shown[str]
    started: Shown[str | None]
    current: Shown[bool]


class ConfigState(Reply):
    error: str | None
    warnings: Shown[list[str]]
    needs_restart: Shown[list[str]]


class ReportedProblem(Reply):
    agent: Shown[str]
    check: Shown[str]
    detail: str


class McpServerState(Reply):
    name: Shown[str]
    tools: list[str]
    error: str | None
    warnings: list[str]


class SandboxState(Reply):
    works: Shown[bool]
    reason: Shown[str]


class SessionState(Reply):
    context_id: str
    session: str
    task_id: Shown[str | None]
    idle_ms: Shown[int]


class RuntimeState(Reply):
    agent: Shown[str]
    peer: Shown[str]
    pid: int | None
    mode: Shown[str]
    preset: str
    model: str
    sessions: Shown[list[SessionState]]


class SpareState(Reply):
    agent: Shown[str]
    pid: int | None
    ready: Shown[bool]


class Capacity(Reply):
    memory_bytes: Shown[int]
    max_memory_bytes: Shown[int]
    max_runtimes: Shown[int]


class Counts(Reply):
    agents: Shown[int]
    peers: Shown[int]
    remotes: Shown[int]


class PushBacklog(Reply):
    pending: Shown[int] = 0
    failing: Shown[int] = 0
    abandoned: Shown[int] = 0


class Status(Reply):
    version: Shown[str]
    ready: Shown[bool]
    started: Shown[str | None]
    url: Shown[str | None]
    admin_url: Shown[str | None]
    grpc: Shown[str | None]
    home: str
    config_file: Shown[str]
    store: Shown[StoreState]
    replicas: Shown[list[ReplicaState]]
    config: Shown[ConfigState]
    problems: Shown[list[ReportedProblem]]
    mcp_servers: Shown[list[McpServerState]]
    demo: Shown[bool]
    sandbox: Shown[SandboxState]
    runtimes: Shown[list[RuntimeState]]
    spares: Shown[list[SpareState]]
    waiting: Shown[int]
    capacity: Shown[Capacity]
    resources: Shown[list[PeerResources]]
    counts: Shown[Counts]
    tasks: Shown[dict[str, int]]
    push: Shown[PushBacklog]


class Changes(Reply):
    cursor: str


@operation("GET", "/api/status")
async def get(admin: AdminContext) -> Status:
    from dsh_a2a.store import admin_queries
    from dsh_a2a.store.database import Unavailable

    server, config, store = admin.running, admin.config, admin.engine.store
    settings, dsh, failure = admin.settings, server.runtimes.status(), store.failure
    try:
        replicas, push = await admin_queries.replicas(admin.scans), await admin_queries.push_backlog(admin.scans)
    except Unavailable as error:
        replicas, push, failure = [], {}, error.cause
    return Status(
        version=_version(),
        ready=admin.engine.is_ready and not failure,
        started=when(server.started),
        url=server.addresses.get("url"),
        admin_url=server.addresses.get("adminUrl"),
        grpc=server.addresses.get("grpc"),
        home=str(admin.home.root),
        config_file=str(admin.home.config_file),
        store=StoreState(
            kind="postgresql" if store.database.shared else "sqlite",
            failure=failure and config.current().redactor(False).clean(failure),
        ),
        replicas=[ReplicaState(name, when(started), epoch == store.epoch) for epoch, name, started in replicas],
        config=ConfigState(config.error, config.warnings, config.needs_restart),
        problems=[
            ReportedProblem(name, problem.check, problem.detail)
            for name, problems in (await admin.engine.checks.review()).items()
            for problem in problems
        ],
        mcp_servers=mcp_states(server.mcp_catalog.servers().values()),
        demo=dsh.demo,
        sandbox=SandboxState(dsh.sandbox_works, dsh.sandbox_reason),
        runtimes=[_runtime(each) for each in dsh.runtimes],
        spares=[SpareState(each.agent, each.pid, each.ready) for each in dsh.spares],
        waiting=dsh.waiting,
        capacity=Capacity(dsh.memory_bytes, dsh.limits.memory_bytes, dsh.limits.runtimes),
        resources=await resources.of_peers(admin.engine),
        counts=Counts(len(settings.agents), len(settings.peers), len(settings.remotes)),
        tasks=task_counts(await admin.accounts()) or {},
        push=PushBacklog(**push),
    )


def mcp_states(servers: Iterable[KnownServer]) -> list[McpServerState]:
    return [
        McpServerState(
            name=each.endpoint.name,
            tools=[*each.offer.own_names] if each.offer else [],
            error=each.error or None,
            warnings=each.offer.warnings if each.offer else [],
        )
        for each in servers
    ]


def _runtime(runtime: RuntimeStatus) -> RuntimeState:
    sessions = [SessionState(each.context_id, each.session, each.task_id, each.idle_ms) for each in runtime.sessions]
    return RuntimeState(runtime.agent, runtime.peer, runtime.pid, runtime.mode, runtime.preset, runtime.model, sessions)


@cache
def _version() -> str:
    from importlib.metadata import version

    return version("dsh-a2a")


@operation("GET", "/api/ping")
async def ping(admin: AdminContext) -> Reply:
    return Reply()


@operation("GET", "/api/changes")
async def wait(admin: AdminContext, cursor: str = "") -> Changes:
    import asyncio

    if not cursor:
        return Changes(await _digest(admin))
    with suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                if (newest := await _digest(admin)) != cursor:
                    return Changes(newest)
    return Changes(cursor)


async def _digest(admin: AdminContext) -> str:
    from dsh_a2a.protocol import codec
    from dsh_a2a.store import admin_queries
    from dsh_a2a.store.database import Unavailable

    server, config = admin.running, admin.config
    state: list[Any] = [
        [config.saved, config.error, config.warnings, config.needs_restart, admin.engine.is_ready],
        [server.started, server.metrics.changes, server.slow_checks.ended, admin.engine.pusher.outcomes.total()],
        [(each.last_error, each.last_refresh) for each in server.directory.statuses()],
        mcp_states(server.mcp_catalog.servers().values()),
        [(each.pid, len(each.sessions)) for each in server.runtimes.status().runtimes],
        resources.coarse_figures(),
        [(each.counters.tasks, each.counters.seen // _SEEN_MS) for each in await admin.accounts() or ()],
    ]
    with suppress(Unavailable):
        state.append(await admin_queries.pulse(admin.scans, now_ms() // DAY_MS))
    return codec.fingerprint(state).hex()
