"""The disk is made full by capping the size of the files that the server may write."""

import resource

import pytest

from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, Server, answer, eventually, folded, state


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_gives_clear_errors_and_loses_nothing(tmp_path):
    gate, trace = tmp_path / "gate", tmp_path / "trace"
    async with Server(tmp_path, {"agents": {"default": {"executor": PUPPET}}}) as server:
        alice = server.peer()
        script = steps(["say", "before "], ["hold", gate], ["say", "after"], ["mark", trace, "ended"])
        running = await alice.stream(script)
        await running.until(folded)

        async def readiness():
            return (await server.http.get(f"{server.url}/readyz")).status

        async def is_ready():
            return await readiness() == 200

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        gate.touch()
        await eventually(lambda: marks(trace))
        with pytest.raises(Refused, match="unavailable or full") as refused:
            await alice.send(steps(["mark", trace, "new"]), messageId="m")
        assert (refused.value.status, await readiness()) == (503, 503)
        stored = await alice.get(running.task)
        assert (state(stored), answer(stored)) == ("WORKING", "before ")

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert folded(await running.until("COMPLETED")) == "before after"
        await eventually(is_ready)
        assert state(await alice.send(steps(["mark", trace, "new"]), messageId="m")) == "COMPLETED"
        assert marks(trace) == ["ended", "new"]

        # With nothing running, and a proxy that sends no message to a server that is not ready.
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        with pytest.raises(Refused):
            await alice.send(steps())
        assert not await is_ready()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await eventually(is_ready)
