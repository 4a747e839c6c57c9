"""Runs one framework's rows of the table, on a server, a model and a folder that no other framework shares."""

import asyncio
import contextlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from interop import environments
from interop.cases import SECONDS, run_case
from interop.catalog import Agent, Caller
from interop.inbound import Inbound
from interop.model import framework_model
from interop.outbound import Outbound
from interop.wire import recorded
from tests.support.model import ScriptedModel
from tests.support.network import free_port
from tests.support.server import Server, eventually, token_of


async def run_framework(environment, rows, cases, records):
    """Gives each row with its cells. `cases` picks among them, and `records` is the folder for recordings and logs."""
    results = []
    async with contextlib.AsyncExitStack() as stack:
        enter = stack.enter_async_context
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="interop-")))
        records = records or scratch
        model = await enter(ScriptedModel())
        variables = await enter(framework_model(model))

        def workplace(row):
            """The row's own copy of the framework's files, its recording and its log."""
            name = re.sub(r"[^\w.]+", "-", f"{row.title} {type(row).__name__}").lower()
            folder = shutil.copytree(environments.SOURCES / environment.name, scratch / name)
            (folder / "node_modules").symlink_to(environment / "node_modules")
            return folder, *(stack.enter_context((records / f"{name}.{end}").open("w")) for end in ("txt", "log"))

        async def run_row(row, suite, recording):
            cells = {}
            for name, case in suite.CASES.items():
                if not cases or name in cases:
                    recording.write(f"\n\n======== {name}\n")
                    limit = next((limit for limit in row.limits if name in limit.cases), None)
                    if "send" in cells and cells["send"].result == "fail":
                        limit = None  # While the simplest call fails, the cause of another failure may be ours.
                    cells[name] = await run_case(case(suite), limit, environment)
            results.append((row, cells))

        agents = []
        for agent in (row for row in rows if isinstance(row, Agent)):
            (folder, recording, log), port = workplace(agent), free_port()
            url = await enter(recorded(f"http://127.0.0.1:{port}", recording))
            command = [each.format(port=port) for each in agent.command]
            own = variables | agent.variables | {"PORT": str(port), "PUBLIC_URL": url}
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = await enter(environments.start(environment, command, folder, own, **streams))
            await _listening(process, port, log)
            agents.append((f"r{len(agents)}", agent, url + agent.path, recording))

        remotes = {name: {"url": url} for name, _, url, _ in agents}
        config = {"remotes": remotes, "agents": {"default": {"remotes": list(remotes)}}}
        server = await enter(Server(scratch / "server", config, env=model.env))

        for caller in (row for row in rows if isinstance(row, Caller)):
            folder, recording, log = workplace(caller)
            url = await enter(recorded(server.url, recording)) + "/a2a/default"
            async with Inbound.start(
                caller, environment, folder, variables, log, url, token_of("alice"), model
            ) as suite:
                await run_row(caller, suite, recording)
        for name, agent, url, recording in agents:
            await run_row(agent, Outbound(agent, name, url, server, model), recording)
    return results


async def _listening(process, port, log):
    async def accepts():
        if process.returncode is not None:
            raise RuntimeError(f"An agent did not start:\n{Path(log.name).read_text()[-3000:]}")
        with contextlib.suppress(ConnectionError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.close()
            return True

    await eventually(accepts, SECONDS)
