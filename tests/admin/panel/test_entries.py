import re

from playwright.async_api import expect

from tests.support.git_server import PASSWORD, USERNAME, GitServer
from tests.tools.mcp_servers.support import CREDENTIALS, STDIO


async def entries(api, kind):
    return {entry["name"]: entry for entry in (await api.get(f"entries/{kind}"))["entries"]}


async def test_a_repository_is_added_mended_granted_and_deleted(panel, server, api, tmp_path):
    await api.post("agents", name="coder", settings={})
    card, dialog = panel.main.get_by_role("article", name="app"), panel.dialog
    async with GitServer(tmp_path) as git:
        app = git.create("app", {"README.md": "Hello"})
        await panel.open("repositories")
        await panel.button("Add repository").click()
        await panel.field("Name", dialog).fill("app")
        await panel.field("URL", dialog).fill("ftp://127.0.0.1/app.git")
        await panel.button("Add and test", dialog).click()
        await expect(panel.field("URL", dialog)).to_have_attribute("aria-invalid", "true")
        await panel.field("URL", dialog).fill(app.url)
        await panel.field("User name", dialog).fill(USERNAME)
        await panel.field("Token or password", dialog).fill("Z9-not-the-password")
        await panel.button("Add and test", dialog).click()
        await expect(dialog).to_contain_text("It does not work")
        await panel.submit("Done")

        await panel.button("Edit", card).click()
        await panel.field("Token or password", dialog).fill(PASSWORD)
        await panel.field("coder", dialog).check()
        await panel.submit("Save")
        await panel.button("Test", card).click()
        await expect(dialog).to_contain_text(app.git("rev-parse", "main")[:12])
        await panel.submit("Done")
    assert (await entries(api, "repository"))["app"]["agents"] == ["coder"]
    assert PASSWORD not in await panel.page.content() + (server.home / "config.yaml").read_text()

    await panel.button("Delete", card).click()
    await expect(dialog).to_contain_text(re.compile("app.*coder"))
    await panel.submit("Delete")
    assert await entries(api, "repository") == {} and PASSWORD not in (server.home / ".credentials.yaml").read_text()
    panel.excuse(400)


async def test_an_mcp_server_gets_its_credential_and_offers_all_tools_until_some_are_named(panel, api):
    await api.post("entries/mcp-server", name="notes", settings=STDIO)
    card, dialog = panel.main.get_by_role("article", name="notes"), panel.dialog
    await panel.open("mcpServers")
    await panel.button("Set key", card).click()
    await panel.field("Value", dialog).fill(CREDENTIALS["NOTES_TOKEN"])
    await panel.submit("Save")
    for typed, tools in (("read\nwrite", ["read", "write"]), ("", None)):
        await panel.button("Edit", card).click()
        await panel.field("Tools to offer", dialog).fill(typed)
        await panel.submit("Save")
        notes = (await entries(api, "mcp-server"))["notes"]
        assert notes["settings"]["tools"] == tools and notes["credentials"] == {"NOTES_TOKEN": True}
    await expect(card).to_contain_text("All that it offers")


async def test_the_test_of_an_mcp_server_that_is_not_running_says_so(panel, api, kept_port):
    await api.post("entries/mcp-server", name="down", settings={"url": f"http://127.0.0.1:{kept_port}/mcp"})
    await panel.open("mcpServers")
    await panel.button("Test", panel.main.get_by_role("article", name="down")).click()
    await expect(panel.dialog).to_contain_text("The connection was refused.")
