"""`/a2a` in DSH's own web profile, after `dsh-a2a dsh install`.

The pinned DSH cannot draw its chat box: its workspace controller imports a package that the wheel puts out of reach.
So the signed-in page makes the two calls that the chat box would.
"""

import asyncio
import json
import re

import pytest

from dsh_a2a.dsh.kit import UPLOADS, executable
from tests.admin.support import succeed
from tests.support.model import CACHE
from tests.support.puppet import steps
from tests.support.server import state

_CALL = """async ([method, args]) => {
  const body = JSON.stringify({ type: 'client-request', rpcId: crypto.randomUUID(), method, payload: { args } })
  const headers = { 'content-type': 'application/json' }
  const response = await fetch(`api/${method}`, { method: 'POST', headers, body })
  return (await response.json()).result
}"""


@pytest.fixture
async def web_url(server, tmp_path):
    await succeed(server, "dsh", "install")
    patch = tmp_path / "private.yml"
    patch.write_text(json.dumps([{"id": row, "disabled": True} for row in UPLOADS]))
    command = [executable(), "--profile", "web", "--patch", patch, "--no-open", "--port", "0"]
    env = server.env | {"HOME": str(tmp_path), "DSH_TELEMETRY_DISABLED": "1"}
    env["PKG_NATIVE_CACHE_PATH"] = str(CACHE / "web-natives")
    dsh = await asyncio.create_subprocess_exec(*command, env=env, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1\S+", line := (await dsh.stdout.readline()).decode())):
            assert line, "DSH ended before it printed its address"
        yield found[0]
    finally:
        if dsh.returncode is None:
            dsh.terminate()
        await dsh.communicate()


async def test_the_command_reads_and_steers_the_server_with_no_model_turn(browser, server, model, web_url, tmp_path):
    async def call(method, **arguments):
        result = await page.evaluate(_CALL, [method, arguments])
        assert result["ok"], result
        return result["value"]

    async def run(line):
        return (await call("commands/execute", agentId=session, line=line, submittedAttachments=[]))["result"]

    task = await server.peer().start(steps(["progress", "confidential"], ["sleep", 600]), contextId="confidential")
    async with await browser.new_context() as context:
        page = await context.new_page()
        # Its scripts take seconds to reach their failure.
        await page.route("**/*", lambda to: to.abort() if to.request.resource_type == "script" else to.continue_())
        await page.goto(web_url, wait_until="domcontentloaded")
        session = (await call("session/create", request={"cwd": str(tmp_path)}))["sessionId"]
        listed, canceled = await run("/a2a task list"), await run(f"/a2a task cancel {task['id']}")
        refused = await run("/a2a peer rotate alice")
    assert task["id"] in listed["text"] and "confidential" not in listed["text"]
    assert (listed["kind"], canceled["kind"], refused["kind"]) == ("success", "success", "error")
    assert state(await server.peer().get(task)) == "CANCELED"
    assert model.requests == []
