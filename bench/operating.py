"""What an operator waits for: the command line, and edits of the config."""

import asyncio
import itertools
import sys
import time

from msgspec.json import decode

from tests.support.server import ADMIN_TOKEN, peers

from . import listing, load, servers
from .features import FACTOR, WALL, grow
from .results import Figure, Growth
from .wire import connections, require, require_answer

TASKS = 1000


async def _command(server, arguments, is_right, stdin=b""):
    async def run():
        status, output, errors = await server.cli(*arguments, stdin=stdin)
        require(status == 0 and is_right(output), f"the output of {arguments[0]}", output + errors)

    return await load.median_ms(run, 3)


async def help_page(kind, options):
    async def run():
        command = [sys.executable, "-m", "dsh_a2a", "--help"]
        output, _ = await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)).communicate()
        require(b"serve" in output, "the list of commands", output)

    return {"help": Figure(await load.median_ms(run, 5))}


async def cli():
    async def send(size):
        text = load.prose(size * 1000)
        arguments = ["send", target.url, "-", "--token-env", "A2A_PEER_ALICE"]
        return await _command(server, arguments, lambda output: output.strip() == text.strip(), text.encode())

    async def list_peers(count):
        server.configure(server.config | {"peers": peers(*(f"peer{index}" for index in range(count)))})
        return await _command(server, ["peer", "list"], lambda output: f"peer{count - 1}" in output)

    async with servers.start(servers.OURS) as target:
        server = target.server
        return [
            await grow("`dsh-a2a send`", WALL, "kB", 10, send),
            await grow("`dsh-a2a peer list`", WALL, "peers", 5, list_peers),
        ]


async def config():
    """Peers and agents grow together, up to 500 and 100. Each agent trusts every peer."""

    async def costs(size):
        agents = {"default": servers.LIMITS} | {f"agent{index}": {} for index in range(1, size)}
        settings = {
            "peers": peers("alice", *(f"peer{index}" for index in range(1, size * 5))),
            "agents": {name: agent | {"executor": "echo"} for name, agent in agents.items()},
        }
        async with (
            servers.ours({}, settings) as target,
            connections(target.server.addresses["adminUrl"], 1, ADMIN_TOKEN) as [admin],
            connections(target.url, 1) as [caller],
            connections(target.server.url, 1) as [prober],
        ):
            server, numbers = target.server, itertools.count()

            async def add_by_command():
                status, output, errors = await server.cli("peer", "add", f"new{next(numbers)}")
                require(status == 0 and "a2a_" in output, "a token", output + errors)

            async def add_by_api():
                reply = decode(await admin.fetch("/api/peers", {"name": f"new{next(numbers)}"}))
                require(len(reply["agents"]) == size, f"a peer that reaches {size} agents", reply["agents"])

            async def edit_by_hand():
                server.configure(server.config | {"heartbeatMs": 10_000 + next(numbers)})
                require_answer(await caller.send("hello"), "hello")

            async def probe():
                began = time.monotonic()
                await prober.fetch("/healthz")
                return (time.monotonic() - began) * 1000

            async def longest_stall():
                stalls, saving = [], asyncio.create_task(add_by_api())
                while not saving.done():
                    stalls.append(await probe())
                await saving
                return max(stalls)

            return {
                "A send right after an edit of the config": await load.median_ms(edit_by_hand, 3),
                "`POST /api/peers`": await load.median_ms(add_by_api, 3),
                "The longest wait for `/healthz` meanwhile": max([await longest_stall() for _ in range(3)]),
                "`dsh-a2a peer add`": await load.median_ms(add_by_command, 3),
            }

    small, large = await costs(1), await costs(FACTOR)
    return [Growth(title, WALL, "peers and agents", 6, 6 * FACTOR, small[title], large[title]) for title in small]


async def task_list():
    async def cost():
        return await _command(target.server, ["task", "list"], lambda output: "completed" in output.lower())

    async with servers.ours(listing.MIXED) as target:
        await listing.fill(target, TASKS)
        small = await cost()
        await listing.multiply(target, FACTOR)
        return [Growth("`dsh-a2a task list`", WALL, "tasks", TASKS, TASKS * FACTOR, small, await cost())]
