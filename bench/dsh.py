"""The rows about DSH: a turn through the server, beside the same turn on the bridge alone.

The bare bridge has the same DSH, preset and scripted model, and no jail, relay, store or HTTP in front of it.
Its memory is managed by Node's defaults.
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
from dsh_a2a.dsh.runtime import launch, patch
from dsh_a2a.dsh.runtime.process import spawn
from dsh_a2a.sandbox.interface import Endpoint
from tests.support.model import KEY, ScriptedModel, say, script

from . import servers
from .results import Figure
from .wire import connections, require

WARM_TURNS, TURNS = 10, 40

_CHUNKS = ("Hello", " there.")
# The second chunk comes later, so that the first is not held back to be sent with it.
_GAP_S = 0.02


async def first_chunk_ms(stream):
    """The milliseconds to the first chunk."""
    began, first, text = time.monotonic(), None, ""
    async for piece in stream:
        first, text = first or time.monotonic(), text + piece
    require(text == "".join(_CHUNKS), "the model's words", text)
    return (first - began) * 1000


def prompt():
    return script(say(*_CHUNKS, delay=_GAP_S))


def _undo_memory_settings(prepared):
    for name in patch.MEMORY_ENV:
        del prepared.env[name]
    file = prepared.folder / "patch.json"
    file.write_text(json.dumps([*json.loads(file.read_text()), {"id": "a2a-memory", "disabled": True}]))


@asynccontextmanager
async def bare(folder, model, *sessions):
    """Boots DSH and opens the sessions. Gives a function that streams one turn, and the process id."""

    async def turn(text, session=sessions[0]):
        inbox = Inbox()
        with bridge.run(inbox) as run:
            content = [{"type": "text", "text": text}]
            await bridge.call(
                "start", session=session, run=run, task=str(run), request=str(run), content=content, skills=[]
            )
            while not isinstance(event := await inbox.get(), messages.End):
                if isinstance(event, messages.Text):
                    yield event.text
                elif isinstance(event, messages.Unsettled):
                    bridge.answer(event, json.dumps({request.task: "" for request in event.requests}), error=False)
                elif isinstance(event, messages.Permit):
                    bridge.answer(event, "", error=False)

    home, settings = Home.locate(folder, None), Settings()
    agent = AgentSettings(isolation=IsolationSettings(sandbox="none"))
    plan = spec.build_spec(home, settings, "default", agent, "alice")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as own:
        host = launch.HostServers(Endpoint(model.url), KEY)
        prepared = launch.prepare(home, settings, await install.load(home), plan, Path(own), host)
        _undo_memory_settings(prepared)
        async with spawn(plan.sandbox, prepared) as process, asyncio.TaskGroup() as group:
            bridge = process.bridge
            duties = [group.create_task(bridge.read()), group.create_task(bridge.ping())]
            await bridge.ready.wait()
            for session in sessions:
                await bridge.call("open", session=session, **launch.session_options(plan))
            yield turn, process.pid
            for duty in duties:
                duty.cancel()


def _beside_bare(base, served):
    return Figure(statistics.median(served), base=statistics.median(base))


async def warm(kind, options):
    async with (
        ScriptedModel() as model,
        servers.ours({}, env=model.env) as target,
        connections(target.url, 1) as [connection],
        bare(target.folder / "bare", model, str(uuid.uuid4())) as (turn, _),
    ):
        # In turns, so that both see the same machine and the same length of history.
        pairs = [
            (await first_chunk_ms(turn(prompt())), await first_chunk_ms(connection.stream(prompt(), contextId="warm")))
            for _ in range(WARM_TURNS + TURNS)
        ]
        return {"warm": _beside_bare(*zip(*pairs[WARM_TURNS:], strict=True))}
