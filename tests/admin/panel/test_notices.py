"""What the overview says about a server that is not as it should be."""

import resource

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import Panel
from tests.support.postgres import fresh_database, outage
from tests.support.server import Refused, Server

CONFIG = {"agents": {"default": {}, "echo": {"executor": "echo"}}}


@pytest.fixture(scope="module")
async def server(browser, tmp_path_factory):
    """A demo, on a PATH that has no bubblewrap."""
    folder = tmp_path_factory.mktemp("notices")
    async with Server(folder, CONFIG, arguments=["--demo"], env={"PATH": str(folder)}) as server:
        yield server


@pytest.mark.thorough
async def test_a_demo_needs_no_key_and_a_missing_sandbox_is_explained(panel):
    await expect(panel.main.locator(".notice")).to_contain_text(["bubblewrap is not installed", "This is a demo"])
    await expect(panel.main).not_to_contain_text("The model key is missing")
    await expect(panel.region("Health")).to_contain_text("SandboxUnavailable")
    await panel.open("agents/default")
    await expect(panel.region("Setup")).to_contain_text("No shell or files")


async def test_an_agent_that_takes_no_task_is_shown_with_its_fix(panel, server):
    server.configure(server.config | {"agents": CONFIG["agents"] | {"typo": {"aprovals": ["bash"]}}})
    try:
        for page in ("overview", "agents/typo"):
            await panel.open(page)
            await expect(panel.main.get_by_role("alert")).to_contain_text("The agent typo takes no task")
            await expect(panel.main.get_by_role("alert")).to_contain_text("Did you mean approvals?")
        await panel.open("agents")
        await expect(panel.main.get_by_role("article", name="typo")).to_contain_text("Takes no task")
    finally:
        server.configure(server.config | CONFIG)
    await panel.open("overview")
    await expect(panel.main.get_by_role("alert")).to_have_count(0)


@pytest.mark.thorough
async def test_an_mcp_server_that_cannot_connect_is_shown_in_both_languages(browser, panel, server):
    await panel.open("overview")
    before = server.config
    server.configure(before | {"mcpServers": {"notes": {"command": ["<b>missing"]}}})
    try:
        await expect(panel.main.get_by_role("alert")).to_contain_text("The MCP server notes cannot be reached")
        await expect(panel.main.get_by_role("alert")).to_contain_text("There is no program <b>missing.")
        async with Panel(browser, server, locale="zh-CN") as chinese:
            await chinese.sign_in()
            await expect(chinese.main.get_by_role("alert")).to_contain_text("无法连接 MCP 服务器 notes")
    finally:
        server.configure(before)
    await expect(panel.main.get_by_role("alert")).to_have_count(0)


async def test_a_failing_store_is_reported_until_it_recovers(panel, server):
    await panel.open("overview")
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    try:
        with pytest.raises(Refused, match="unavailable or full"):
            await server.peer("alice", "echo").send("hello")
        await expect(panel.main.get_by_role("alert")).to_contain_text("The store is failing")
        await expect(panel.region("Health")).to_contain_text("Not ready")
    finally:
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await expect(panel.main.get_by_role("alert")).to_have_count(0)
    await expect(panel.region("Health")).to_contain_text("Ready")


@pytest.mark.thorough
async def test_a_database_that_is_down_leaves_the_health_card_and_no_false_count(browser, tmp_path):
    url = fresh_database()
    config = {"store": url, "agents": {"echo": {"executor": "echo"}}}
    async with Server(tmp_path, config) as server, Panel(browser, server) as panel:
        await panel.sign_in()
        await panel.open("peers")
        await expect(panel.row("alice").locator("[data-label=Tasks]")).to_have_text("0")
        with outage(url):
            await expect(panel.row("alice").locator("[data-label=Tasks]")).to_have_text("\N{EN DASH}")
            await panel.open("overview")
            await expect(panel.main).to_contain_text("The store is failing")
            await expect(panel.region("Health")).to_contain_text("Not ready")
            await expect(panel.region("Health")).not_to_contain_text("none failing")
        await expect(panel.region("Health")).to_contain_text("Ready")
        panel.excuse(503)
        assert panel.take_faults() == []
