"""Crashes, shutdowns and retention. Replicas that take over from a dead one are tested in tests/cluster."""

import asyncio
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.support.puppet import PUPPET, marks, steps
from tests.support.server import Refused, Server, answer, eventually, folded, reason, state
from tests.support.timings import QUICK_SETTLING

AGENTS = {"agents": {"default": {"executor": PUPPET, "maxContextTurns": 3, "rateLimitPerMinute": 0}}}


async def test_after_a_crash_each_task_tells_the_truth(tmp_path, trace):
    async with Server(tmp_path, AGENTS) as server:
        alice = server.peer()
        script = steps(["mark", trace, "finished"], ["remember", "word", "heron"], ["say", "whole"])
        finished = await alice.send(script, contextId="c", messageId="m")
        running = await alice.stream(steps(["mark", trace, "running"], ["say", "half"], ["sleep", 60]), contextId="c")
        queued = await alice.start(steps(["mark", trace, "queued"], ["tell", "memory"]), contextId="c")
        asked = await alice.send(steps(["ask", "Which?"]))
        approving = await alice.send(steps(["approve", "bash", {}], ["mark", trace, "approved"]))
        await running.until(folded)

        with pytest.raises(RuntimeError, match="Another dsh-a2a server is using"):
            await Server(tmp_path).start()
        await server.restart(kill=True)

        lost = await alice.get(running.task)
        assert (state(lost), answer(lost)) == ("FAILED", "half")
        assert "restart" in reason(lost)
        assert (state(approving), state(await alice.get(approving))) == ("AUTH_REQUIRED", "FAILED")
        assert answer(await alice.wait(queued)) == '{"word": "heron"}'
        assert await alice.get(finished) == await alice.send(script, contextId="c", messageId="m") == finished
        assert await alice.get(asked) == asked
        assert answer(await alice.send(steps(["tell", "history"]), taskId=asked["id"])) == "2"
        assert state(await alice.send(steps(), contextId="c")) == "REJECTED"
        assert marks(trace) == ["finished", "running", "queued"]


async def test_sigterm_lets_running_tasks_finish_and_keeps_the_queue(tmp_path, on_store, gate, trace):
    async with Server(tmp_path, on_store(AGENTS | {"shutdownGraceMs": 60_000})) as server:
        alice = server.peer()
        running = await alice.stream(steps(["hold", gate], ["say", "finished"]))
        queued = await alice.start(steps(["mark", trace, "queued"]), contextId=running.task["contextId"])
        endless = await alice.stream(steps(["on-exit", trace, "cleaned"], ["sleep", 600]))
        server.process.send_signal(signal.SIGTERM)

        async def is_draining():
            return (await server.http.get(f"{server.url}/readyz")).status == 503

        await eventually(is_draining)
        with pytest.raises(Refused) as refused:
            await alice.send(steps())
        assert refused.value.status == 503
        gate.touch()
        assert folded(await running.rest()) == "finished"

        server.process.send_signal(signal.SIGTERM)  # a second one ends the grace period
        assert "shut down" in reason((await endless.until("FAILED"))[-1]["statusUpdate"])
        assert await server.process.wait() == 0
        assert marks(trace) == ["cleaned"]
        await server.restart()
        assert state(await alice.wait(queued)) == "COMPLETED"
        assert marks(trace) == ["cleaned", "queued"]


@pytest.mark.thorough("postgres")
async def test_retention_removes_finished_and_abandoned_tasks(tmp_path, on_store):
    large = tmp_path / "large"
    large.write_bytes(bytes(3_000_000))
    async with Server(tmp_path, on_store(AGENTS | {"shutdownGraceMs": 1}), timings=QUICK_SETTLING) as server:
        alice = server.peer()
        running = await alice.start(steps(["sleep", 600]))
        first = await alice.send(steps(["file", "a", large], ["note", "tool", {}]), messageId="m")
        for _ in range(10):
            await asyncio.gather(*(alice.send(steps(step)) for step in [["ask", "?"], ["say", "a"]] * 15))
        assert (await alice.list())["totalSize"] == 302
        server.configure(server.config | {"retentionDays": 0.2 / 86_400})

        async def only_one_is_left():
            return (await alice.list(historyLength=0))["totalSize"] == 1

        await eventually(only_one_is_left)
        await eventually(lambda: not any((server.home / "artifacts").iterdir()))
        assert state(await alice.get(running)) == "WORKING"
        if "store" not in server.config:
            with closing(sqlite3.connect(server.home / "store.sqlite3")) as db:
                tables = ("tasks", "histories", "receipts", "contexts", "artifacts", "events", "notes")
                counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {table})" for table in tables)
                await eventually(lambda: db.execute(counts).fetchall() == [(1, 1, 1, 1, 0, 0, 0)])
        again = await alice.send(steps(["file", "a", large], ["note", "tool", {}]), messageId="m")
        assert again["id"] != first["id"]

        # With no grace to speak of, the running task is stopped.
        server.configure(server.config | {"retentionDays": 0})
        await server.restart()
        assert "shut down" in reason(await alice.get(running))


async def test_a_queued_task_does_not_run_once_the_server_has_been_down_for_its_timeout(tmp_path, trace):
    async def queue_and_age(name, tasks_ms, store_ms):
        await alice.stream(steps(["sleep", 60]), contextId=name)
        queued = await alice.start(steps(["mark", trace, name]), contextId=name)
        await server.stop(kill=True)
        with closing(sqlite3.connect(server.home / "store.sqlite3")) as db, db:
            db.execute("UPDATE tasks SET updated = updated - ? WHERE id = ?", (tasks_ms, queued["id"]))
            [(at,)] = db.execute("SELECT value FROM shared WHERE name = 'last-busy'")
            db.execute("UPDATE shared SET value = ? WHERE name = 'last-busy'", (b"%d" % (int(at) - store_ms),))
        await server.start()
        return await alice.wait(queued)

    day = 86_400_000
    async with Server(tmp_path, AGENTS) as server:
        alice = server.peer()
        assert "was down for over" in reason(await queue_and_age("restored", day, day))
        assert state(await queue_and_age("long-queued", day, 0)) == "COMPLETED"
        assert state(await queue_and_age("first-for-a-day", 0, day)) == "COMPLETED"
    assert marks(trace) == ["long-queued", "first-for-a-day"]
