"""The rows about DSH: a turn through the server, beside the same turn on the bridge alone.

The bare bridge has the same DSH, preset and scripted model, and no jail, relay, store or HTTP in front of it.
"""

import asyncio
import json
import statistics
import tempfile
import time
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import AgentSettings, IsolationSettings, Settings
from dsh_a2a.dsh import spec
from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Inbox
from dsh_a2a.dsh.profile import install
from dsh_a2a.dsh.runtime import launch
from dsh_a2a.dsh.runtime.process import spawn
from dsh_a2a.sandbox.interface import Endpoint
from tests.support.model import KEY, ScriptedModel, say, script

from . import servers
from .results import Figure
from .wire import connections, require

WARM_TURNS, TURNS = 10, 40
BOOTS = 3

_CHUNKS = ("Hello", " there.")
# The second chunk comes later, so that the first is not held back to be sent with it.
_GAP_S = 0.02
_IDLE_MS = 200


async def _timed(stream):
    """The milliseconds to the first chunk."""
    began, first, text = time.monotonic(), None, ""
    async for piece in stream:
        first, text = first or time.monotonic(), text + piece
    require(text == "".join(_CHUNKS), "the model's words", text)
    return (first - began) * 1000


def _prompt():
    return script(say(*_CHUNKS, delay=_GAP_S))


@asynccontextmanager
async def _bare(folder, model, session):
    """Boots DSH, opens the session, and gives a function that streams one turn."""

    async def turn():
        inbox = Inbox()
        with bridge.run(inbox) as run:
            content = [{"type": "text", "text": _prompt()}]
            await bridge.call(
                "start", session=session, run=run, task=str(run), content=content, skills=[], delegate=None
            )
            while not isinstance(event := await inbox.get(), messages.End):
                if isinstance(event, messages.Text):
                    yield event.text
                elif isinstance(event, messages.Unsettled):
                    bridge.answer(event, json.dumps({request.task: "" for request in event.requests}), error=False)

    home, settings = Home.locate(folder, None), Settings()
    agent = AgentSettings(isolation=IsolationSettings(sandbox="none"))
    plan = spec.build_spec(home, settings, "default", agent, "alice")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as own:
        host = launch.HostServers(Endpoint(model.url), KEY)
        prepared = launch.prepare(home, settings, await install.load(home), plan, Path(own), host)
        async with spawn(plan.sandbox, prepared) as process, asyncio.TaskGroup() as group:
            bridge = process.bridge
            duties = [group.create_task(bridge.read()), group.create_task(bridge.ping())]
            await bridge.ready.wait()
            place = {"session": session, "cwd": launch.working_folder(plan)}
            await bridge.call("open", **place, preset=plan.preset, provider=agent.provider, model=plan.model)
            yield turn
            for duty in duties:
                duty.cancel()


def _beside_bare(bare, served):
    return Figure(statistics.median(served), base=statistics.median(bare))


async def warm(kind, options):
    async with (
        ScriptedModel() as model,
        servers.ours({}, env=model.env) as target,
        connections(target.url, 1) as [connection],
        _bare(target.folder / "bare", model, str(uuid.uuid4())) as turn,
    ):
        # In turns, so that both see the same machine and the same length of history.
        pairs = [
            (await _timed(turn()), await _timed(connection.stream(_prompt(), contextId="warm")))
            for _ in range(WARM_TURNS + TURNS)
        ]
        return {"warm": _beside_bare(*zip(*pairs[WARM_TURNS:], strict=True))}


async def cold(kind, options):
    async def bare():
        began = time.monotonic()
        async with _bare(target.folder / "bare", model, session) as turn:
            await _timed(turn())
            return (time.monotonic() - began) * 1000

    async def served():
        began = time.monotonic()
        await _timed(connection.stream(_prompt(), contextId="cold"))
        spent = (time.monotonic() - began) * 1000
        while servers.descendants(target.pid):
            await asyncio.sleep(0.05)
        return spent

    session = str(uuid.uuid4())
    async with (
        ScriptedModel() as model,
        servers.ours({"contextIdleTtlMs": _IDLE_MS}, env=model.env) as target,
        connections(target.url, 1) as [connection],
    ):
        # The first boot also unpacks DSH and creates the session.
        _, *pairs = [(await bare(), await served()) for _ in range(BOOTS + 1)]
        return {"cold": _beside_bare(*zip(*pairs, strict=True))}
