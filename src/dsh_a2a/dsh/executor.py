"""The DSH side as the engine and the admin see it. It holds a process only while a context has used it lately."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import aiohttp

from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings, Settings, SkillSettings
from dsh_a2a.executor import Executor, Run, TaskFailed
from dsh_a2a.interfaces import SESSION_KEY, ContextRef, Ledger, Toolbox
from dsh_a2a.sandbox import bubblewrap

from .listing import Skills
from .model.demo import DemoModel
from .model.relay import Outlet
from .pool import Pool, Slot
from .profile import install
from .runtime import session_files, spec, temp_folder
from .runtime.runtime import Runtime
from .runtime.spec import Blueprint
from .turn import prompt
from .turn.turn import Services, Turn

_TIDY_SECONDS = 0.5


class DshRuntimes:
    def __init__(self, config: Config, ledger: Ledger, toolbox: Toolbox, *, demo: bool = False) -> None:
        self._config, self._ledger, self._toolbox = config, ledger, toolbox
        self._demo = DemoModel() if demo else None
        self._pool = Pool(self._create, lambda: config.current().settings.max_runtimes)
        self._skills = Skills(self._create, self._kit)
        self._loading: asyncio.Task[install.Kit] | None = None

    async def start(self) -> None:
        if self._demo:
            await self._demo.start()
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar())
        self._outlet = Outlet(self._config, self._ledger, session, self._demo.upstream if self._demo else None)
        self._services = Services(self._pool, self._outlet, self._toolbox)
        self._chores = [asyncio.create_task(self._warm()), asyncio.create_task(self._tidy())]

    async def close(self) -> None:
        tasks = [*self._chores, *filter(None, [self._loading])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self._skills.close(), self._pool.close(), return_exceptions=True)
        await self._outlet.session.close()
        if self._demo:
            await self._demo.close()

    @asynccontextmanager
    async def lease(self, run: Run, executor: str) -> AsyncIterator[Executor]:
        drawn = self._draw(run.agent, run.settings, run.peer)
        if refusal := await self._ledger.refusal(run.agent, run.peer):
            raise TaskFailed(refusal)
        skills = await self._loadable_skills(run)
        async with self._pool.claim(run, drawn) as claim:
            yield lambda _: Turn(self._services, claim, executor, skills).updates()

    async def skills(self, agent: str, settings: AgentSettings) -> Sequence[SkillSettings]:
        if error_of(settings):
            return ()
        return await self._skills.of(self._draw(agent, settings, spec.NOBODY))

    async def abandon(self, context: ContextRef, task_id: str) -> None:
        self._toolbox.cancel(context, task_id)
        slots = [slot for slot in self._slots_of(context) if slot.runtime.used_tools]
        for slot in slots:
            slot.tainted = True
        self._pool.dispatch()
        await asyncio.gather(*(asyncio.wait([slot.life]) for slot in slots if slot.runtime.lost))

    async def release(self, context: ContextRef) -> None:
        self._toolbox.cancel(context, "")
        seats = [(slot, slot.seats.get(context.context_id)) for slot in self._slots_of(context)]
        if closing := [self._pool.unseat(slot, seat) for slot, seat in seats if seat and not seat.claim]:
            await asyncio.wait(closing)

    async def erase(self, context: ContextRef) -> None:
        await self.release(context)
        if session := context.memory.get(SESSION_KEY):
            data = session_files.data_folder(self._config.home, context.agent, context.peer)
            await asyncio.to_thread(session_files.erase, data, session)

    async def halt(self) -> None:
        await self._pool.halt()

    def status(self) -> dict[str, Any]:
        probe, now = bubblewrap.probe(), time.monotonic()
        agents = self._config.current().settings.agents
        return {
            "demo": self._demo is not None,
            "sandbox": {"works": probe.works, "reason": probe.reason},
            "modes": {name: spec.mode_of(each.isolation).value for name, each in agents.items() if each.uses_dsh},
            "waiting": len(self._pool.waiting),
            "runtimes": [_describe(slot, now) for slot in self._pool.slots],
        }

    def _draw(self, name: str, agent: AgentSettings, peer: str) -> Blueprint:
        config = self._config
        return spec.draw(config.home, config.current().settings, name, agent, peer, demo=bool(self._demo))

    def _create(self, drawn: Blueprint) -> Runtime:
        return Runtime(drawn, self._outlet, self._kit)

    def _slots_of(self, context: ContextRef) -> list[Slot]:
        return [slot for slot in self._pool.slots if slot.key == (context.agent, context.peer)]

    async def _kit(self) -> install.Kit:
        loading = self._loading
        if loading is None or (loading.done() and (loading.exception() or not loading.result().profile.exists())):
            loading = self._loading = asyncio.create_task(install.load(self._config.home))
        return await asyncio.shield(loading)

    async def _loadable_skills(self, run: Run) -> list[str]:
        """Those on the caller's card."""
        offered: list[SkillSettings] = []
        if prompt.mentions_a_skill(run):
            card = run.settings.card
            offered += card.skills or await self.skills(run.agent, run.settings)
            offered += [] if run.anonymous else card.extended_skills
        return [run.skill, *(skill.id for skill in offered)]

    async def _warm(self) -> None:
        agents = self._config.current().settings.agents
        for name, agent in agents.items():
            if agent.enabled and agent.uses_dsh and not error_of(agent):
                await asyncio.to_thread(temp_folder.sweep)
                with suppress(install.KitError):
                    await self._kit()
                if not agent.card.skills:
                    await self.skills(name, agent)

    async def _tidy(self) -> None:
        """Frees what has been idle too long, and retires runtimes whose settings have changed."""
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            for slot in self._pool.slots:
                self._review(slot)
            self._pool.dispatch()

    def _review(self, slot: Slot) -> None:
        settings, (name, peer) = self._config.current().settings, slot.key
        agent = settings.agents.get(name)
        if not (agent and agent.enabled) or _revoked(settings, agent, peer):
            slot.outdated = True
            return
        slot.outdated |= self._draw(name, agent, peer) != slot.runtime.blueprint
        if agent.context_idle_ttl_ms:
            expired = time.monotonic() - agent.context_idle_ttl_ms / 1000
            slot.outdated |= not slot.claims and slot.used < expired
            for seat in [seat for seat in slot.seats.values() if not seat.claim and seat.used < expired]:
                self._pool.unseat(slot, seat)


def _revoked(settings: Settings, agent: AgentSettings, peer: str) -> bool:
    if peer in settings.peers:
        return not (settings.peers[peer].enabled and agent.trusts(peer))
    # The server's own peers, which no config lists, start with a hyphen.
    return not peer.startswith("-")


def _describe(slot: Slot, now: float) -> dict[str, Any]:
    drawn = slot.runtime.blueprint
    return {
        "agent": drawn.agent,
        "peer": drawn.peer,
        "pid": slot.runtime.pid,
        "mode": drawn.mode.value,
        "preset": drawn.preset,
        "model": drawn.model,
        "sessions": [
            {
                "contextId": seat.context_id,
                "session": seat.session,
                "taskId": seat.claim.run.task_id if seat.claim else None,
                "idleMs": 0 if seat.claim else int((now - seat.used) * 1000),
            }
            for seat in slot.seats.values()
        ],
    }
