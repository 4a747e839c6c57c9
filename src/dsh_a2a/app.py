"""Joins the parts into one replica, and tunes its process. The parts stop in the reverse of their starting order."""

import gc
import json
import resource
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from dsh_a2a import tracing
from dsh_a2a.admin.agent_checks import AgentChecks
from dsh_a2a.admin.listener import administered
from dsh_a2a.config import files
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.executor import DshExecutor
from dsh_a2a.engine.budget import TokenBudget
from dsh_a2a.engine.engine import Engine
from dsh_a2a.engine.executors import FunctionExecutors
from dsh_a2a.engine.periodic import Periodic
from dsh_a2a.engine.push.webhook_client import Webhooks
from dsh_a2a.engine.run import run_span
from dsh_a2a.interfaces import ExecutorKind
from dsh_a2a.logs import Log
from dsh_a2a.protocol.lifecycle import RUNNING, SUBMITTED
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.server.listeners import listening
from dsh_a2a.store import kv
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.database import NO_ASYNCPG, Database, StoreError, Unavailable
from dsh_a2a.store.records import Change
from dsh_a2a.store.schema import migrate
from dsh_a2a.store.writer import Store
from dsh_a2a.tools.mcp_servers import definitions as mcp_tools
from dsh_a2a.tools.mcp_servers.toolbox import McpToolbox
from dsh_a2a.tools.remotes import definitions as remote_tools
from dsh_a2a.tools.remotes.toolbox import RemoteToolbox
from dsh_a2a.tools.repositories.repositories import PUBLISH, GitRepositories
from dsh_a2a.tools.toolbox import CombinedToolbox
from dsh_a2a.tracing.export import exporting

_MAX_DESCRIPTORS = 65_536


@dataclass(frozen=True)
class Replica:
    engine: Engine
    addresses: dict[str, str]


async def open_database(config: Config) -> Database:
    if url := config.current().settings.store:
        try:
            from dsh_a2a.store.backends.postgres import Postgres
        except ImportError:
            raise StoreError(NO_ASYNCPG) from None
        return await Postgres.connect(url, lambda: config.current().credential("PGPASSWORD"))
    return Sqlite(config.home.store_file)


@asynccontextmanager
async def replica(config: Config, log: Log, *, demo: bool = False) -> AsyncIterator[Replica]:
    """Serves until the block ends, and then drains. Raises `OperatorError` if it cannot start."""
    async with AsyncExitStack() as parts:
        await parts.enter_async_context(exporting())
        try:
            store = Store(await open_database(config))
            parts.push_async_callback(store.close)
            await migrate(store.database)
            peer_id_key = await kv.secret(store, "peer-id-key")
        except Unavailable as error:
            raise StoreError(f"The store cannot be used: {error.cause}.") from None

        budget, remotes, webhooks = TokenBudget(config, store), RemoteToolbox(config), Webhooks()
        repositories = GitRepositories(config)
        mcp = McpToolbox(config)
        toolbox = CombinedToolbox({PUBLISH: repositories, remote_tools.PREFIX: remotes, mcp_tools.PREFIX: mcp})
        dsh = DshExecutor(config, budget, toolbox, repositories, demo=demo)
        kinds: list[ExecutorKind] = [FunctionExecutors(config.home), dsh]
        checks = AgentChecks(config, remotes.directory, mcp.catalog, kinds)
        engine = Engine(config, store, kinds, checks, budget, webhooks.post, webhooks.check_url)
        engine.watchers.append(partial(_log_change, config, log))
        if tracing.tracer:
            engine.watchers.append(run_span.watch)
        parts.push_async_callback(webhooks.close)
        await remotes.start()
        parts.push_async_callback(remotes.close)
        mcp.start()
        parts.push_async_callback(mcp.close)
        repositories.start()
        parts.push_async_callback(repositories.close)
        await dsh.start(peer_id_key)
        parts.push_async_callback(dsh.close)
        parts.push_async_callback(checks.aclose)
        parts.push_async_callback(engine.close)
        await _maintain_log(config, log, parts)

        # The ports are taken first, so that a start that must fail runs no queued task.
        addresses, admit_callers = await parts.enter_async_context(listening(engine))
        addresses = await parts.enter_async_context(
            administered(engine, dsh, remotes.directory, mcp.catalog, addresses)
        )
        await engine.start()
        # Callers can still read, cancel and follow their tasks while the engine drains.
        parts.push_async_callback(engine.drain)
        files.replace(config.home.addresses_file, json.dumps(addresses | {"configFile": str(config.home.config_file)}))
        await admit_callers()
        _repeat(checks.review, parts)
        yield Replica(engine, addresses)


async def _maintain_log(config: Config, log: Log, parts: AsyncExitStack) -> None:
    async def apply() -> None:
        log.set_level(config.current().settings.log_level)
        log.report_drops()

    await apply()
    _repeat(apply, parts)


def _repeat(job: Callable[[], Awaitable[object]], parts: AsyncExitStack) -> None:
    periodic = Periodic(job, 1)
    periodic.start()
    parts.push_async_callback(periodic.close)


def _log_change(config: Config, log: Log, change: Change) -> None:
    if change.state and change.state is not SUBMITTED and change.state not in RUNNING:
        (agent, peer), context = change.account_id, change.context_id
        # A caller's own id can hold anything. One that we minted with the task begins as the task's does.
        if len(context) != len(change.task_id) or context[:6] != change.task_id[:6]:
            context = config.current().redactor(True).clean(context)
        fields = {"task": change.task_id, "context": context, "agent": agent, "peer": peer}
        record = change.record
        callers = record.load_parameters().traceparent if record and b"traceparent" in record.parameters else ""
        if traceparent := tracing.traceparent_of(change.task_id, callers):
            fields["traceId"] = tracing.trace_id(traceparent)
        log.info("A task settled", {**fields, "state": change.state, "ms": now_ms() - change.created})


def tune() -> None:
    """Call it once everything is loaded."""
    _raise_descriptor_limit()
    # What was loaded at the start stays for good, and requests leave few cycles behind.
    gc.freeze()
    gc.set_threshold(3000, 10, 10)


def _raise_descriptor_limit() -> None:
    """Each open stream takes a descriptor, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
