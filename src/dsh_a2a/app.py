"""Joins the parts into one replica. They stop in the reverse of the order in which they start."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from .admin import vetting
from .admin.service import administered
from .config import files
from .config.errors import ConfigError
from .config.live import Config
from .dsh.runtimes import DshRuntimes
from .engine.engine import Engine
from .engine.ledger import TokenLedger
from .engine.routine import Routine
from .lifecycle import RUNNING, SUBMITTED
from .logs import Log
from .protocol.stamps import now_ms
from .remotes.toolbox import RemoteToolbox
from .server.listeners import listening
from .store.database import Database, StoreError, Unavailable
from .store.records import Change
from .store.schema import migrate
from .store.sqlite import Sqlite
from .store.writer import Store
from .webhook import Webhooks

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replica:
    engine: Engine
    addresses: dict[str, str]


async def open_database(config: Config) -> Database:
    if url := config.current().settings.store:
        try:
            from .store.postgres import Postgres
        except ImportError:
            raise StoreError("A PostgreSQL store needs asyncpg. Install dsh-a2a with its extra `postgres`.") from None
        return await Postgres.connect(url, lambda: config.current().credential("PGPASSWORD"))
    return Sqlite(config.home.store_file)


@asynccontextmanager
async def replica(config: Config, log: Log, *, demo: bool = False) -> AsyncIterator[Replica]:
    """Serves until the block ends, and then drains. Raises `ConfigError` if it cannot start."""
    await _vet_agents(config)
    async with AsyncExitStack() as parts:
        try:
            store = Store(await open_database(config))
            parts.push_async_callback(store.close)
            await migrate(store.database)
        except StoreError as error:
            raise ConfigError(str(error)) from None
        except Unavailable as error:
            raise ConfigError(f"The store cannot be used: {error.cause}.") from None

        ledger, toolbox, webhooks = TokenLedger(config, store), RemoteToolbox(config), Webhooks()
        runtimes = DshRuntimes(config, ledger, toolbox, demo=demo)
        engine = Engine(config, store, runtimes, ledger, webhooks.post, webhooks.screen)
        engine.watchers.append(partial(_log_change, config, log))
        parts.push_async_callback(webhooks.close)
        await toolbox.start()
        parts.push_async_callback(toolbox.close)
        await runtimes.start()
        parts.push_async_callback(runtimes.close)
        parts.push_async_callback(engine.close)
        await _follow_log_level(config, log, parts)

        # The ports are taken first, so that a start that must fail runs no queued task.
        addresses = await parts.enter_async_context(listening(engine))
        addresses = await parts.enter_async_context(administered(engine, runtimes, toolbox.directory, addresses))
        await engine.start()
        # Callers can still read, cancel and follow their tasks while the engine drains.
        parts.push_async_callback(engine.drain)
        files.replace(config.home.addresses_file, json.dumps(addresses | {"configFile": str(config.home.config_file)}))
        yield Replica(engine, addresses)


async def _vet_agents(config: Config) -> None:
    for name, agent in config.current().settings.agents.items():
        if not agent.enabled:
            continue
        vetting.check_executors(config.home, name, agent)
        try:
            await vetting.check(config.home, name, agent)
        except ConfigError as error:
            # A preset may be in the operator's own DSH, and a change there must not keep the other agents down.
            _log.error("An agent will not work as configured", extra={"agent": name, "reason": str(error)})


async def _follow_log_level(config: Config, log: Log, parts: AsyncExitStack) -> None:
    async def apply() -> None:
        log.set_level(config.current().settings.log_level)

    await apply()
    routine = Routine(apply, 1)
    routine.start()
    parts.push_async_callback(routine.close)


def _log_change(config: Config, log: Log, change: Change) -> None:
    if change.state and change.state is not SUBMITTED and change.state not in RUNNING:
        (agent, peer), context = change.party, change.context_id
        # A caller's own id can hold anything. One that we minted with the task begins as the task's does.
        if len(context) != len(change.task_id) or context[:6] != change.task_id[:6]:
            context = config.current().redactor(True).clean(context)
        fields = {"task": change.task_id, "context": context, "agent": agent, "peer": peer}
        log.info("A task settled", {**fields, "state": change.state, "ms": now_ms() - change.created})
