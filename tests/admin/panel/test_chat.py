"""`/a2a`, typed into the chat box of DSH's own web app after `dsh-a2a dsh install`."""

import asyncio
import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import PATIENCE_MS
from tests.admin.support import succeed
from tests.support.own_dsh import OWN_DSH_ENV, web_command
from tests.support.puppet import steps
from tests.support.server import state

WEB_PATCH = Path(__file__).parents[3] / "examples/dsh-web/patch.yml"


@pytest.fixture
async def web_url(server, tmp_path):
    await succeed(server, "dsh", "install")
    command = [*web_command(tmp_path), "--patch", WEB_PATCH, "--no-open", "--port", "0"]
    # On a desktop, DSH would ask for a workspace in a window of the system's, unless it is reached over SSH.
    env = server.env | OWN_DSH_ENV | {"HOME": str(tmp_path), "SSH_CONNECTION": "test"}
    dsh = await asyncio.create_subprocess_exec(*command, env=env, cwd=tmp_path, stdout=asyncio.subprocess.PIPE)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1\S+", line := (await dsh.stdout.readline()).decode())):
            assert line, "DSH ended before it printed its address"
        yield found[0]
    finally:
        if dsh.returncode is None:
            dsh.terminate()
        await dsh.communicate()


@pytest.fixture
async def page(browser, web_url):
    async with await browser.new_context(locale="en-US", reduced_motion="reduce") as context:
        context.set_default_timeout(PATIENCE_MS)
        page = await context.new_page()
        await page.goto(web_url)
        for name in ("Continue", "Add workspace", "Open"):
            await page.get_by_role("button", name=name, exact=True).click()
        yield page


@pytest.mark.thorough  # tests/cli/test_chat.py runs the same commands in the web profile, with no browser
async def test_the_command_reads_and_controls_the_server_with_no_model_turn(server, model, page):
    task = await server.peer().start(steps(["progress", "confidential"], ["sleep", 600]), contextId="confidential")
    box = page.get_by_role("textbox", name="/ commands")
    for words in ("task list", f"task cancel {task['id']}", "peer rotate alice"):
        await box.fill(f"/a2a {words}")
        async with page.expect_response("**/api/commands/execute"):
            await box.press("Enter")
    assert state(await server.peer().get(task)) == "CANCELED"
    assert model.requests == []

    # A session shows no transcript until it has had a message.
    await box.fill("hello")
    await box.press("Enter")
    listed = page.get_by_role("button", name=re.compile(f"a2a.*{task['id']} +working"))
    await listed.click()
    await expect(page.locator("pre")).to_contain_text(task["id"])
    await expect(page.get_by_text("That is not a command of /a2a").first).to_be_visible()
    await expect(page.locator("body")).not_to_contain_text("confidential")
