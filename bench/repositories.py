"""A new conversation on a large repository, beside `git clone` from the same server, and with a longer history."""

import asyncio
import os
import random
import time

from dsh_a2a.sandbox import disk_usage
from tests.support.git_server import AUTHORIZATION, CREDENTIALS, ENV, GitServer
from tests.support.model import ScriptedModel
from tests.support.server import eventually

from . import dsh, servers
from .results import Figure
from .wire import connections, require

FILES, COMMITS, FILES_A_COMMIT = 20_000, 2000, 10

_REST_S = 0.5


def _files(numbers, seeded):
    return {f"src/m{number // 100}/f{number}.py": seeded.randbytes(500).hex("\n", 25) for number in numbers}


async def _clone_ms(repository, folder):
    began = time.monotonic()
    argv = ["git", "-c", f"http.extraHeader=Authorization: {AUTHORIZATION}", "clone", "--quiet", repository.url, folder]
    status = await (await asyncio.create_subprocess_exec(*argv, env=ENV)).wait()
    require(status == 0, "git's exit status", status)
    return (time.monotonic() - began) * 1000


async def checkout(kind, options):
    async def converse(*, after_push=False):
        """To the model's first chunk in ms, and the conversation's disk in MiB. The peer has a runtime."""
        await asyncio.sleep(_REST_S)
        await eventually(lambda: any(home.glob("repositories/*/scratch/*/tree/.git/index")), 300)
        await asyncio.sleep(_REST_S)
        if after_push:
            app.commit(_files(seeded.sample(range(FILES), FILES_A_COMMIT), seeded))
        before = set(home.glob("workspaces/*/*/conversations/*/app"))
        spent = await dsh.first_chunk_ms(connection.stream(dsh.prompt()))
        [made] = set(home.glob("workspaces/*/*/conversations/*/app")) - before
        count = sum(len(files) for _, _, files in os.walk(made / "src"))
        require(count == FILES, "the files in the checkout", count)
        return spent, disk_usage.measure(str(made), (), 600) / (1 << 20)

    seeded, runs = random.Random(1), range(options.runs)
    with servers.scratch() as folder:
        async with ScriptedModel() as model, GitServer(folder / "git") as origin:
            app = origin.create("app", _files(range(FILES), seeded))
            clones = [await _clone_ms(app, folder / f"clone{run}") for run in runs]
            config = {"repositories": ["app"]}, {"repositories": {"app": app.settings}, "spareRuntimes": 0}
            async with (
                servers.ours(*config, env=model.env, credentials=CREDENTIALS) as target,
                connections(target.url, 1) as [connection],
            ):
                home = target.server.home
                await converse()
                short = [await converse() for _ in runs]
                pushed = [await converse(after_push=True) for _ in runs]
                app.commit(*(_files(seeded.sample(range(FILES), FILES_A_COMMIT), seeded) for _ in range(COMMITS)))
                await converse()
                long = [await converse() for _ in runs]
    return {
        "checkout": [Figure(short[run][0], base=clones[run]) for run in runs],
        "checkout-pushed": [Figure(pushed[run][0], base=clones[run]) for run in runs],
        "checkout-history": [Figure(long[run][0], base=short[run][0]) for run in runs],
        "checkout-disk": [Figure(long[run][1], base=short[run][1]) for run in runs],
    }
