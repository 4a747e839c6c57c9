"""Tasks are paused again and again, at seeded moments, and resumed in the runtime that they were paused in."""

import asyncio
import json
import random
from functools import partial

import pytest

from dsh_a2a.config.trust import OPERATOR
from dsh_a2a.dsh.turn.session import open_session
from dsh_a2a.engine.caller import Caller
from dsh_a2a.engine.files import Files
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import SendMessageRequest
from dsh_a2a.store.accounts import AccountId
from tests.dsh.support import needs_jail, raw, subagent
from tests.support.model import bash, call, calls, echo, say, script
from tests.support.server import answer, message, reason, state

pytestmark = needs_jail


def add(name, *lines):
    return calls(
        *(bash(f"sleep 0.05; echo {line} >> {name}")["tools"][0] for line in lines), text=[f"Step {lines[0]}."]
    )


async def completed(engine, *steps, files=()):
    caller = Caller(AccountId("default", OPERATOR), engine.config.current(), "", lambda snapshot: True)
    request = codec.convert({"message": message([{"text": script(*steps)}, *files])}, SendMessageRequest)
    pending = await engine.operations.call("SendMessage", caller, request)
    task = json.loads(await pending.wait())["task"]
    assert state(task) == "COMPLETED", reason(task)
    return task


@pytest.mark.thorough
async def test_each_file_arrives_once_and_is_delivered_once(engine, model, monkeypatch, tmp_path):
    snapshot, asked = Files.snapshot, []

    async def pause_before_the_first_step(reservation, *rest):
        if not reservation.run.resumption.is_resumed:
            reservation.pause_requested.set()
        return await open_session(reservation, *rest)

    async def stop_at_the_second(files, file, *rest):
        asked.append(file.name)
        if len(asked) == 2:
            engine.scheduler.stop_all()
            await asyncio.Event().wait()
        return await snapshot(files, file, *rest)

    monkeypatch.setattr(Files, "snapshot", stop_at_the_second)
    monkeypatch.setattr("dsh_a2a.dsh.turn.turn.open_session", pause_before_the_first_step)
    present = call("present", {"files": [{"path": name} for name in "abc"]})
    task = await completed(engine, bash("touch a b c"), present, say("Done."), files=[raw(b"given", "given.txt")])
    assert [path.name for path in tmp_path.glob("home/workspaces/**/inbox/*")] == ["given.txt"]
    assert [artifact["name"] for artifact in task["artifacts"]] == ["result", "a", "b", "c"]
    assert (answer(task), asked, len(task["history"])) == ("Done.", ["a", "b", "b", "c"], 1)


@pytest.mark.thorough
async def test_pauses_repeat_no_step_and_lose_none(engine, model, tmp_path):
    noise, done, send = random.Random(1), say(*"Done.", delay=0.02), partial(completed, engine)
    await send(bash("true"), echo())
    child = subagent(add("child", 1, 2), add("child", 3), say("The child's report."))
    sending = asyncio.gather(send(add("own", 1, 2, 3), add("own", 4), done), send(child, say("Waiting."), done))
    for _ in range(12):
        await asyncio.wait([sending], timeout=noise.uniform(0.05, 0.4))
        for driver in engine.scheduler.drivers.values():
            if driver._checkpoints:
                driver._checkpoints.request_pause()
    own, parent = await sending

    files = {name: next(tmp_path.glob(f"home/workspaces/**/{name}")).read_text().split() for name in ("own", "child")}
    assert files == {"own": ["1", "2", "3", "4"], "child": ["1", "2", "3"]}
    assert [each["parts"][0]["text"] for each in own["history"][1:]] == ["Step 1.", "Step 4."]
    assert answer(own) == "Done."
    assert any("started subagent" in request.text for request in model.calls("child's report"))
    assert own["metadata"]["dsh"]["resumed"] and parent["metadata"]["dsh"]["resumed"]
