"""Agents, peers, remotes and the server's settings, changed through the page alone."""

import json
import re

import msgspec
import pytest
from aiohttp import BasicAuth, web
from playwright.async_api import expect

from dsh_a2a.config.settings import (
    AgentSettings,
    McpServerSettings,
    RemoteSettings,
    RepositorySettings,
    ServiceSettings,
    Settings,
    SkillSettings,
)
from tests.admin.panel.support import MARKUP, settings_of
from tests.support.model import hold, say, script
from tests.support.remote import MockRemote, skill
from tests.support.server import Peer, Refused, answer, eventually


async def test_an_agent_is_created_and_streams_in_its_console(panel, server, api, model, tmp_path):
    (tmp_path / "rhyme.md").write_text("---\nname: rhyme\ndescription: Finds a rhyme.\n---\nRhyme.\n")
    await api.call("PATCH", "settings", settings={"prices": {"deepseek-flash": {"input": 1000, "output": 0}}})
    await panel.open("agents")
    await panel.button("New agent").click()
    form = panel.dialog
    await panel.field("Name", form).fill("poet")
    await panel.field("Display name", form).fill("诗人")
    await panel.field("alice", form).check()
    await expect(panel.field("Model provider", form)).to_be_visible()
    await expect(form.get_by_role("group", name="Declared skills")).to_be_visible()
    await panel.field("Skill folders", form).fill(str(tmp_path))
    await expect(panel.field("Preset", form)).to_contain_text("minimal")
    await panel.submit("Create")

    await expect(panel.region("Card")).to_contain_text("Finds a rhyme.")
    await panel.button("Copy: Card URL").click()
    async with server.http.get(await panel.clipboard()) as response:
        assert (await response.json())["name"] == "诗人"
    assert (await settings_of(api, "agents", "poet"))["trustedPeers"] == ["alice"]
    assert "maxHops" not in (server.home / "config.yaml").read_text()

    await panel.main.get_by_role("link", name="Console").click()
    await panel.field("Message").fill(script(say("Roses ", hold("verse"), "are red.")))
    await panel.page.keyboard.press("Enter")
    log = panel.main.get_by_role("log")
    await expect(log).to_contain_text(re.compile(r"Roses\s*Working"))
    model.release("verse")
    await expect(log).to_contain_text("Roses are red.Completed")
    await panel.field("Message").fill("once more")
    await panel.button("Send").click()
    await expect(log).to_contain_text("okCompleted")
    assert "Roses are red." in model.calls("once more")[0].text

    await panel.main.get_by_role("link", name="Settings").click()
    await expect(panel.region("Skills from this preset")).to_contain_text("Finds a rhyme.")

    await panel.open("usage?agent=poet")
    [spent] = (await api.get("usage", agent="poet"))["usage"]
    total = spent["inputTokens"] + spent["outputTokens"]
    await expect(panel.region("Tokens per day")).to_contain_text(f"(operator){total}")
    await panel.button("By agent").click()
    await expect(panel.region("Tokens per day")).to_contain_text(f"poet{total}")
    await expect(panel.region("By model")).to_contain_text(re.compile(r"deepseek-flash.*0\.022$"))
    await panel.open(f"tasks/{(await api.get('tasks', agent='poet'))['tasks'][0]['id']}")
    await expect(panel.main).to_contain_text("Cost0.011")


async def test_a_price_is_added_changed_and_deleted(panel, api):
    async def saved():
        return (await api.get("settings"))["settings"]["prices"].get(name)

    name, form = "team/model-4.5:8b", panel.dialog
    await panel.open("settings")
    await panel.button("Add price").click()
    await panel.field("Model", form).fill(name)
    await panel.field("Input", form).fill("0.0000002")
    await panel.button("Save", form).click()
    await expect(panel.field("Output", form)).to_have_attribute("aria-invalid", "true")
    await panel.field("Output", form).fill("0")
    await panel.button("Save", form).click()
    await expect(panel.field("Input", form)).to_have_accessible_description(re.compile("6 decimal places"))
    panel.excuse(400)
    await panel.field("Input", form).fill("0.2")
    await panel.submit("Save")
    await panel.button("Edit", panel.row(name)).click()
    await panel.field("Cached input", form).fill("0.003625")
    await panel.submit("Save")
    assert await saved() == {"input": 0.2, "output": 0, "cachedInput": 0.003625, "cacheWrite": None}
    await expect(panel.row(name)).to_contain_text("0.20.0036250")
    await panel.button("Delete", panel.row(name)).click()
    await panel.submit("Delete")
    assert await saved() is None


async def test_an_agent_is_opened_to_every_peer_disabled_and_deleted(panel, server, api):
    await panel.open("agents")
    await panel.button("New agent").click()
    await panel.field("Executor", panel.dialog).select_option("echo")
    await panel.field("Name", panel.dialog).fill("echo")
    await panel.field("Every peer", panel.dialog).check()
    await panel.button("Create", panel.dialog).click()
    await expect(panel.field("Name", panel.dialog)).to_have_attribute("aria-invalid", "true")
    await panel.field("Name", panel.dialog).fill("parrot")
    await panel.submit("Create")
    panel.excuse(409)
    bob = server.peer("bob", "parrot")
    assert answer(await bob.send("hello")) == "hello"

    await panel.button("Disable").click()
    await panel.button("Enable").wait_for()
    with pytest.raises(Refused):
        await bob.send("hello")
    await panel.button("Delete").click()
    await panel.submit("Delete")
    assert await settings_of(api, "agents", "parrot") is None


async def test_a_purge_deletes_only_folders_that_were_listed(panel, server, tmp_path):
    listed, unlisted = server.home / "workspaces" / "heir", tmp_path / "heir"
    for folder in (listed, unlisted):
        (folder / "alice").mkdir(parents=True)
    await panel.open("agents")
    await panel.button("New agent").click()
    await expect(panel.field("Name", panel.dialog)).to_be_focused()
    await panel.page.keyboard.type("heir\n")
    await panel.dialog.get_by_label("An earlier heir left").select_option("purge")
    await panel.unfold()
    await panel.dialog.locator('[data-path="isolation.workspaceRoot"] input').fill(str(tmp_path))
    await panel.button("Create", panel.dialog).click()
    await expect(panel.dialog.get_by_role("listitem").filter(has_text=str(unlisted))).to_be_visible()
    assert listed.exists() and unlisted.exists()
    panel.excuse(409)


def keys_of(kind, prefix=""):
    """The path of every setting in a section, with one item in each list of sections."""
    for field in msgspec.inspect.type_info(kind).fields:
        inner, path = getattr(field.type, "types", [field.type])[0], prefix + field.encode_name
        if isinstance(inner, msgspec.inspect.ListType) and isinstance(inner.item_type, msgspec.inspect.StructType):
            inner, path = inner.item_type, f"{path}.0"
        yield from keys_of(inner.cls, f"{path}.") if isinstance(inner, msgspec.inspect.StructType) else [path]


async def unreached(panel, kind, form, switches):
    await panel.unfold()
    for switch in switches:
        await form.locator(f'[data-path="{switch}"]').locator("input, button").first.click()
    return set(keys_of(kind)) - set(
        await form.locator("[data-path]").evaluate_all("all => all.map(x => x.dataset.path)")
    )


async def test_the_forms_reach_every_setting(panel):
    await panel.open("agents")
    await panel.button("New agent").click()
    lists = ["card.provider", "card.skills", "card.extendedSkills", "card.extensions"]
    assert await unreached(panel, AgentSettings, panel.dialog, lists) == set()
    await panel.open("remotes")
    await panel.button("Add remote").click()
    # One is a button on its card, and the other comes with the preview.
    assert await unreached(panel, RemoteSettings, panel.dialog, ["oauth"]) == {"enabled", "disabledSkills"}
    for section, kind, add in (
        ("repositories", RepositorySettings, "Add repository"),
        ("services", ServiceSettings, "Add service"),
        ("mcpServers", McpServerSettings, "Add MCP server"),
    ):
        await panel.open(section)
        await panel.button(add).click()
        assert await unreached(panel, kind, panel.dialog, []) == set()
    await panel.open("settings")
    elsewhere = {"agents", "peers", "remotes", "repositories", "services", "mcpServers", "providers", "prices"}
    assert await unreached(panel, Settings, panel.main, ["tls"]) == elsewhere
    await panel.button("Discard").click()
    await panel.button("Add provider").click()
    await expect(panel.field("Name", panel.dialog)).to_have_value("")
    await expect(panel.field("Reasoning effort", panel.dialog)).to_have_value("auto")


async def test_an_edit_sends_only_its_changes_and_a_mistake_is_shown_at_its_field(panel, api):
    await api.post("agents", name="tuned", settings={"executor": "echo"})
    await panel.open("agents/tuned/settings")
    await panel.field("Description").wait_for()
    await panel.unfold()
    hops, hosts = panel.field("Hops between agents"), panel.field("Hosts the jail may reach")
    await hops.fill("")
    await panel.button("Save").click()
    await expect(hops).to_have_accessible_description(re.compile("Write a number"))
    await hops.fill("7")
    await hosts.fill("http://example.com")
    await panel.field("Running time of a task").fill("1.5")
    await panel.field("Unit: Running time of a task").select_option("min")
    await panel.main.get_by_text("Advanced").click()
    await panel.button("Save").click()
    await expect(hosts).to_be_focused()
    await expect(hosts).to_have_accessible_description(re.compile("Write a host name"))
    panel.excuse(400)

    await api.call("PATCH", "agents/tuned", settings={"maxContextTurns": 9})
    expected = await settings_of(api, "agents", "tuned") | {"maxHops": 7, "taskTimeoutMs": 90_000}
    expected["isolation"]["allowHosts"] = ["example.com", "*.example.org"]
    expected["skillExecutors"] = {"repeat": "echo"}
    await panel.unfold()
    for group, texts in (("Executors of particular skills", ["repeat", "echo"]), ("Declared skills", ["repeat"])):
        rows = panel.main.get_by_role("group", name=group, exact=True)
        await panel.button("Add", rows).click()
        for at, text in enumerate(texts):
            await rows.get_by_role("textbox").nth(at).fill(text)
    expected["card"]["skills"] = [json.loads(msgspec.json.encode(SkillSettings("repeat")))]
    await hosts.fill(" example.com\n\n*.example.org\n")
    await panel.button("Save").click()
    await expect(panel.button("Discard")).to_have_count(0)
    await expect(panel.field("Messages in a context")).to_have_value("9")
    assert await settings_of(api, "agents", "tuned") == expected


async def test_a_peer_is_added_rotated_and_revoked(panel, server, api):
    async def shown_token():
        await panel.button("Copy: Token", panel.dialog).click()
        await expect(panel.dialog).to_contain_text(f"{server.url}/a2a/echo/agent-card.json")
        await panel.submit("Done")
        token = await panel.clipboard()
        assert token not in await panel.page.content()
        return Peer(server, "echo", token)

    async def add():
        await panel.button("Add peer").click()
        await panel.field("Name", panel.dialog).fill("billing")
        await panel.field("echo", panel.dialog).check()
        await panel.button("Add peer", panel.dialog).click()

    await panel.open("peers")
    await add()
    first, row = await shown_token(), panel.row("billing")
    await expect(row).to_contain_text("Never")
    assert answer(await first.send("hello")) == "hello"
    await expect(row).to_contain_text("just now")

    await panel.button("Edit", row).click()
    await panel.field("Cost per month", panel.dialog).fill("12.5")
    await panel.submit("Save")
    assert (await settings_of(api, "peers", "billing"))["budget"] == {"tokensPerDay": 0, "costPerMonth": 12.5}
    await panel.open("usage")
    await expect(panel.region("Budgets over all agents")).to_contain_text("billingNo budget0% of 12.5")
    await panel.open("peers")

    await panel.button("Rotate token", row).click()
    await panel.button("Rotate token", panel.dialog).click()
    second = await shown_token()
    assert answer(await second.send("hello")) == "hello"
    await panel.button("Revoke", row).click()
    await panel.submit("Revoke")
    await expect(row).to_have_count(0)
    for peer in (first, second):
        with pytest.raises(Refused) as refusal:
            await peer.send("hello")
        assert refusal.value.status == 401

    workspace = server.home / "workspaces" / "echo" / "billing"
    (workspace / "report").mkdir(parents=True)
    await add()
    await expect(panel.dialog.get_by_role("listitem")).to_contain_text(["in the store", str(workspace)])
    await expect(panel.dialog).not_to_contain_text("--purge")
    await panel.dialog.get_by_label("An earlier billing left").select_option("purge")
    await panel.button("Add peer", panel.dialog).click()
    assert (await (await shown_token()).list()).get("tasks", []) == []
    assert not workspace.exists()
    panel.excuse(409)
    await panel.button("Edit", row).click()
    await panel.field("echo", panel.dialog).uncheck()
    await panel.field("It may sign in with a JWT", panel.dialog).check()
    jwt = {"issuer": "corp", "audience": "a2a", "jwksUrl": f"{server.url}/keys", "claim": "team", "subject": "7"}
    for key, value in jwt.items():
        await panel.dialog.locator(f'[data-path="jwt.{key}"] input').fill(value)
    await panel.submit("Save")
    assert (await settings_of(api, "peers", "billing"))["jwt"].items() >= jwt.items()
    assert (await settings_of(api, "agents", "echo"))["trustedPeers"] == ["alice"]


async def test_a_remote_is_previewed_connected_edited_and_deleted(panel, server, api):
    card = {
        "name": "Night Translator",
        "description": MARKUP,
        "documentationUrl": "javascript:document.title=1",
        "provider": {"organization": "Example", "url": "https://example.com/"},
        "skills": [skill("translate", MARKUP), skill("shout", "Shouts.")],
    }
    token, shown = "Remote-secret-0123456789", panel.main.get_by_role("article", name="night-translator")
    async with MockRemote(card=card) as remote:
        await panel.open("remotes")
        await expect(panel.main).to_contain_text("No remotes yet")
        await panel.button("Add remote").click()
        await panel.field("URL", panel.dialog).fill(remote.url)
        await panel.field("Token", panel.dialog).fill(token)
        await panel.button("Preview the card", panel.dialog).click()
        await expect(panel.dialog.get_by_text(MARKUP, exact=True)).to_have_count(2)
        await expect(panel.dialog).to_contain_text(card["documentationUrl"])
        await expect(panel.dialog).to_contain_text("Example https://example.com/")
        await expect(panel.dialog.locator("a, img, script")).to_have_count(0)
        assert (await api.get("remotes"))["remotes"] == []
        await panel.field("echo", panel.dialog).check()
        await panel.dialog.get_by_role("checkbox", name="shout").uncheck()
        await panel.submit("Connect")
        assert (await settings_of(api, "remotes", "night-translator"))["disabledSkills"] == ["shout"]
        await expect(shown).to_contain_text(re.compile("Connected.*a2a__night-translator__translate.*echo"))
    assert token in (server.home / ".credentials.yaml").read_text()
    assert token not in (server.home / "config.yaml").read_text()

    await panel.button("Refresh", shown).click()
    await expect(shown).to_contain_text(re.compile("Failing.*Last error"))
    await panel.button("Edit", shown).click()
    await panel.unfold()
    await panel.field("Rounds in a conversation", panel.dialog).fill("3")
    await panel.dialog.get_by_role("checkbox", name="shout").check()
    await panel.dialog.get_by_role("checkbox", name="translate").uncheck()
    await panel.field("echo", panel.dialog).uncheck()
    await panel.submit("Save")
    await panel.button("Disable", shown).click()
    await expect(shown).to_contain_text("Disabled")
    [saved] = (await api.get("remotes"))["remotes"]
    assert saved["settings"]["disabledSkills"] == ["translate"]
    assert (saved["settings"]["maxRounds"], saved["enabled"], saved["hasToken"], saved["agents"]) == (
        3,
        False,
        True,
        [],
    )
    await panel.button("Delete", shown).click()
    await panel.submit("Delete")
    assert (await api.get("remotes"))["remotes"] == []


async def test_a_remote_in_any_script_shows_its_warnings_and_a_refused_call(panel, server, api):
    shown = panel.main.get_by_role("article", name="翻译")
    async with MockRemote(card={"name": "翻译", "provider": "Acme"}) as remote:
        await panel.open("remotes")
        await panel.button("Add remote").click()
        await panel.field("URL", panel.dialog).fill(remote.url)
        await panel.button("Preview the card", panel.dialog).click()
        await panel.submit("Connect")
        await expect(shown).to_contain_text(re.compile("Connected.*are ignored: provider.*a2a__a52a0833__ask"))
        remote.require = {"Authorization": "Bearer x"}
        assert (await server.cli("send", "翻译", "hi"))[0] == 2
        await expect(shown).to_contain_text(re.compile("Failing.*UNAUTHENTICATED"))
        await panel.button("Delete", shown).click()
        await panel.submit("Delete")
    assert (await api.get("remotes"))["remotes"] == []


async def test_an_oauth_secret_reaches_the_issuer_however_it_is_set(panel, server, api):
    offered = []

    async def issue(request):
        offered.append(BasicAuth.decode(request.headers["Authorization"]).password)
        return web.json_response({"access_token": "granted", "token_type": "Bearer", "expires_in": 0.001})

    async def is_offered(secret):
        await api.post("remotes/guarded/refresh")
        return offered[-1] == secret

    shown = panel.main.get_by_role("article", name="guarded")
    async with MockRemote(card={"name": "Guarded"}) as remote:
        remote.pages["/token"] = issue
        await panel.open("remotes")
        await panel.button("Add remote").click()
        await panel.unfold()
        await panel.field("Sign in with OAuth client credentials", panel.dialog).check()
        for label, value in {
            "URL": remote.url,
            "Token URL": f"{remote.url}/token",
            "Client id": "us",
            "Name of the secret's credential": "A2A_PEER_ALICE",
            "Client secret": "Secret-of-the-first-kind",
        }.items():
            await panel.field(label, panel.dialog).fill(value)
        await panel.button("Preview the card", panel.dialog).click()
        await panel.button("Connect", panel.dialog).click()
        credential = panel.field("Name of the secret's credential", panel.dialog)
        await expect(credential).to_have_accessible_description(re.compile("Something else uses"))
        panel.excuse(400)
        await credential.fill("GUARDED_SECRET")
        await panel.submit("Connect")
        await expect(shown).to_contain_text(re.compile("Connected.*OAuth secretSetSet key"))
        assert offered == ["Secret-of-the-first-kind"] * len(offered) and len(offered) > 1

        for action, label, secret in (
            ("Set key", "Value", "Second-secret"),
            ("Edit", "New client secret", "Third-one"),
        ):
            await panel.button(action, shown).click()
            await panel.field(label, panel.dialog).fill(secret)
            await panel.submit("Save")
            await eventually(lambda secret=secret: is_offered(secret))
    assert answer(await server.peer("alice", "echo").send("hello")) == "hello"
    assert (await settings_of(api, "remotes", "guarded"))["tokenEnv"] == ""
    assert "Third-one" not in (server.home / "config.yaml").read_text() + await panel.page.content()
    await api.call("DELETE", "remotes/guarded")


async def test_providers_keys_and_server_settings_are_saved(panel, api, model):
    await panel.open("settings")
    await panel.button("Add provider").click()
    for label, value in {
        "Name": "local",
        "Base URL": f"{model.url}/v1",
        "Name of the key's credential": "LOCAL_KEY",
    }.items():
        await panel.field(label, panel.dialog).fill(value)
    await panel.submit("Save")
    await expect(panel.row("local")).to_contain_text("Not set")
    await panel.button("Set key", panel.row("local")).click()
    await panel.field("Value", panel.dialog).fill("Local-key-0123456789")
    await panel.submit("Save")
    await panel.button("Test", panel.row("local")).click()
    await panel.field("Model", panel.dialog).fill("small")
    await panel.button("Test", panel.dialog).click()
    await expect(panel.dialog).to_contain_text("small streams a reply")
    await panel.button("Done", panel.dialog).click()
    await panel.field("DSH processes at once").fill("3")
    await panel.page.keyboard.press("Enter")
    await expect(panel.button("Discard")).to_have_count(0)
    saved = await api.get("settings")
    assert saved["settings"]["providers"]["local"]["baseUrl"] == f"{model.url}/v1"
    assert (saved["settings"]["maxRuntimes"], saved["credentials"]["LOCAL_KEY"]) == (3, True)
    await panel.button("Rotate the signing key").click()
    await panel.submit("Rotate the signing key")
    [entry] = (await api.get("audit", action="key.rotate"))["entries"]
    await panel.open("audit")
    await expect(panel.row("the key that signs cards")).to_contain_text(entry["detail"]["keyId"])


async def test_a_provider_keeps_its_key_at_its_origin_and_takes_no_peers(panel, server, api):
    async def edit(values):
        await panel.button("Edit", row).click()
        for label, value in values.items():
            await panel.field(label, panel.dialog).fill(value)
        await panel.submit("Save")

    row, stored = panel.row("roaming"), (server.home / ".credentials.yaml").read_text
    await panel.open("settings")
    await panel.button("Add provider").click()
    await panel.field("Name", panel.dialog).fill("roaming")
    await panel.field("Base URL", panel.dialog).fill("http://127.0.0.1:1/v1")
    name = panel.field("Name of the key's credential", panel.dialog)
    for typed, problem in (("A2A_PEER_ALICE", "one purpose"), ("gsk_" + "aB3x" * 13, "such as MY_SERVICE_KEY")):
        await name.fill(typed)
        await panel.button("Save", panel.dialog).click()
        await expect(name).to_have_accessible_description(re.compile(problem))
    panel.excuse(400)
    await name.fill("")
    await panel.field("API key", panel.dialog).fill("First-key")
    await panel.submit("Save")
    await edit({"Base URL": "http://127.0.0.1:1/v2"})
    assert "First-key" in stored()
    await edit({"Base URL": "http://127.0.0.1:2/v1", "API key": "Second-key"})
    assert "First-key" not in stored() and "Second-key" in stored()
    await edit({"Base URL": "http://127.0.0.1:3/v1"})
    await expect(panel.page.get_by_text("so its key was dropped")).to_be_visible()
    await expect(row).to_contain_text("Not set")
    await panel.button("Dismiss", panel.page).click()
    assert "Second-key" not in stored()


async def test_a_remotes_url_is_masked_and_its_token_stays_behind(panel, server, api):
    shown, config = panel.main.get_by_role("article", name="roving"), (server.home / "config.yaml").read_text
    async with MockRemote() as old, MockRemote() as new:
        await api.post("remotes", name="roving", settings={"url": f"{old.url}/?key=In-the-url"}, token="Old-token")
        await panel.open("remotes")
        await panel.button("Edit", shown).click()
        url = panel.field("URL", panel.dialog)
        await expect(url).to_have_value(f"{old.url}/?key=***")
        assert "In-the-url" not in await panel.page.content()
        await url.fill(f"{old.url}/a2a?key=***")
        await panel.button("Save", panel.dialog).click()
        await expect(url).to_have_accessible_description(re.compile("stands for a hidden value"))
        panel.excuse(400)
        assert "In-the-url" in config()
        await url.fill(new.url)
        await panel.submit("Save")
        await expect(panel.page.get_by_text("so its token was dropped")).to_be_visible()
        await panel.button("Dismiss", panel.page).click()
        await api.post("remotes/roving/refresh")
        await api.call("DELETE", "remotes/roving")
    assert [{seen.headers.get("Authorization") for seen in each.seen} for each in (old, new)] == [
        {"Bearer Old-token"},
        {None},
    ]
