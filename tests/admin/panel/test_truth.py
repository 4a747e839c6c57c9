"""What the panel says is true: of the server's health, of who reaches whom, and of what a save or a deletion did."""

import json
import re
import signal
import socket

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import CONFIG
from tests.admin.support import Api, Denied, run
from tests.support.certificates import issue
from tests.support.postgres import fresh_database
from tests.support.remote import MockRemote
from tests.support.server import Server


@pytest.fixture
def restored(server):
    """For a test that edits the config by hand."""
    before = server.config
    yield before
    server.configure(before)


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


async def test_all_that_doctor_finds_is_on_the_overview_and_on_its_object(panel, server, restored, closed_port):
    await panel.open("overview")
    await expect(panel.region("Health").locator("header")).to_contain_text("Ready")
    nowhere = f"http://127.0.0.1:{closed_port}/"
    agents = {
        "typo": {"preset": "standrad"},
        "lost": {"executor": "no_such_module:run"},
        "open": {"isolation": {"sandbox": "none"}},
        "builder": {"services": ["index"]},
    }
    broken = {"remotes": {"down": {"url": nowhere}}, "services": {"index": {"url": nowhere}}, "agents": agents}
    server.credentials["A2A_PEER_CAROL"] = ""
    server.configure(restored | broken | {"peers": restored["peers"] | {"carol": {"tokenEnv": "A2A_PEER_CAROL"}}})
    await expect(panel.region("Health").locator("header")).to_contain_text("4 problems")
    (server.home / ".credentials.yaml").chmod(0o644)
    await panel.button("Check everything again").click()
    await expect(panel.region("Health").locator("header")).to_contain_text("5 problems")
    await panel.unfold()
    checks = (await run(server, "doctor", "--json")).out
    found = [each for each in json.loads(checks)["checks"] if each["result"] in ("fail", "warn")]
    assert {each["about"] for each in found} >= {"agents.typo", "agents.lost", "agents.open", "peers.carol"}
    for each in found:
        await expect(panel.main.locator(".notice").filter(has_text=each["detail"])).to_be_visible()

    for route, text in {
        "agents/typo": "Choose one of: standard",
        "agents/lost": "no_such_module",
        "agents/open": "has no jail",
        "agents/builder": "The service index cannot be used",
        "agents": "builder1 problem",
        "services": "The service index cannot be used",
        "peers": "carol1 warning",
    }.items():
        await panel.open(route)
        await expect(panel.main).to_contain_text(text)


async def test_a_stopped_process_is_not_called_live_and_no_error_outlives_its_cause(panel, server):
    await panel.open("agents")
    toggle = panel.button("Disable", panel.main.get_by_role("article", name="echo"))
    failure = panel.page.locator(".toasts").get_by_text("The server did not answer")
    await panel.page.route("**/api/agents/echo", lambda route: route.abort(), times=1)
    panel.excuse("net::ERR_FAILED")
    await toggle.wait_for()
    server.process.send_signal(signal.SIGSTOP)
    try:
        await expect(panel.page.get_by_role("complementary")).to_contain_text("Reconnecting", timeout=12_000)
        await toggle.click()
        await expect(failure).to_be_visible()
    finally:
        server.process.send_signal(signal.SIGCONT)
    await expect(panel.page.get_by_role("complementary")).to_contain_text("Live")
    assert await failure.count() == 0

    for move_on in (lambda: panel.button("New agent").click(), lambda: panel.open("peers")):
        await panel.open("agents")
        await panel.page.route("**/api/agents/echo", lambda route: route.abort(), times=1)
        await toggle.click()
        await expect(failure).to_be_visible()
        await move_on()
        assert await failure.count() == 0


async def test_nothing_that_is_disabled_is_listed_as_reachable(panel, server, api, restored):
    async def rotated():
        await panel.button("Rotate token", row).click()
        await panel.button("Rotate token", panel.dialog).click()
        await expect(panel.dialog).to_contain_text("Token for alice")
        return panel.dialog.get_by_text("agent-card.json")

    row = panel.row("alice")
    await api.call("PATCH", "agents/echo", settings={"enabled": False})
    await panel.open("peers")
    await expect(row.locator(".chip")).to_have_text(["default"])
    await expect(await rotated()).to_have_text([f"{server.url}/a2a/default/agent-card.json"])
    await expect(panel.dialog).to_contain_text("while they are disabled: echo")
    await panel.submit("Done")
    await api.call("PATCH", "peers/alice", settings={"enabled": False})
    await expect(row.locator(".chip")).to_have_count(0)
    await expect(await rotated()).to_have_count(0)
    await expect(panel.dialog).to_contain_text("It can call no agent while it is disabled")
    await panel.submit("Done")
    await panel.button("Snippet", row).click()
    await expect(panel.dialog).to_contain_text("It can call no agent while it is disabled")
    await panel.open("agents/default")
    await expect(panel.main).to_contain_text("Answers at /a2a")
    await panel.button("Disable").click()
    await expect(panel.main).not_to_contain_text("Answers at /a2a")


async def test_a_preview_shows_a_refused_token_and_the_whole_cause_of_a_failure(panel, server, api, restored):
    async def preview(**values):
        for label, value in values.items():
            await panel.field(label, panel.dialog).fill(value)
        await panel.button("Preview the card", panel.dialog).click()

    alert = panel.dialog.get_by_role("alert")
    async with MockRemote(require={"Authorization": "Bearer Right-0123456789"}) as remote:
        await panel.open("remotes")
        await panel.button("Add remote").click()
        await preview(URL=f"{remote.url}/elsewhere")
        await expect(alert).to_contain_text(
            re.compile("No agent card.*404.*another agent's", re.S), use_inner_text=True
        )
        panel.excuse(502)
        await preview(URL=remote.url, Token="Wrong-0123456789")
        await expect(alert).to_contain_text(re.compile("a call was refused.*UNAUTHENTICATED"))
        await expect(panel.button("Connect anyway", panel.dialog)).to_be_visible()
        await preview(Token="Right-0123456789")
        await panel.submit("Connect")
        await expect(panel.main.get_by_role("article")).to_contain_text("Connected")
        [name] = (each["name"] for each in (await api.get("remotes"))["remotes"])
        for token, standing in {"Wrong-0123456789": "Failing", "Right-0123456789": "Connected"}.items():
            await api.call("PATCH", f"remotes/{name}", token=token)
            await expect(panel.main.get_by_role("article")).to_contain_text(standing)
    await panel.open("audit")
    await expect(panel.row("added the remote")).to_be_visible()
    await expect(panel.main.get_by_role("listitem").get_by_text("0", exact=True)).to_have_count(0)


async def test_a_setting_for_the_next_start_is_tried_shown_and_undone(panel, server, api, restored, closed_port):
    async def refused(label, value, problem):
        await panel.field(label).fill(value)
        await panel.button("Save").click()
        await expect(panel.field(label)).to_have_accessible_description(re.compile(problem))

    issue(server.home)
    (server.home / "app.js").write_text("export default 1\n")
    listen = (await api.get("settings"))["settings"]["listen"]
    await panel.open("settings")
    await panel.unfold()
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        await refused("Admin address", taken, "already in use")
    await panel.field("Serve HTTPS").check()
    await panel.field("Key file").fill("key.pem")
    await refused("Certificate file", "app.js", "not a PEM certificate")
    await panel.field("Certificate file").fill("cert.pem")
    await refused("Store", f"postgresql://a2a@127.0.0.1:{closed_port}/a2a", "Cannot connect to PostgreSQL")
    panel.excuse(400)
    await panel.field("Store").fill("")
    await panel.field("Listen on").fill("localhost:9")
    await panel.button("Save").click()

    waiting = panel.region("Saved, and not in force")
    await expect(waiting.get_by_role("row")).to_contain_text(
        ["localhost:9127.0.0.1:0Set by --listen", f"{taken}127.0.0.1:0Undo", "cert.pemkey.pemNone"]
    )
    await expect(panel.field("Admin address")).to_have_value(taken)
    (server.home / "cert.pem").write_text("spoilt since")
    await panel.open("overview")
    await expect(panel.main.get_by_role("alert")).to_contain_text("The next start would fail. tls.certFile")
    await panel.open("settings")
    for key in ("tls", "adminListen"):
        await panel.button("Undo", panel.row(key)).click()
        await expect(panel.row(key)).to_have_count(0)
    await expect(panel.field("Admin address")).to_have_value("127.0.0.1:0")
    assert (await api.get("status"))["config"]["needsRestart"] == [] and listen != "localhost:9"


@pytest.mark.thorough
async def test_a_store_with_a_password_is_changed_and_changed_back(tmp_path):
    first, second = (fresh_database().replace("@", ":Hidden-word@") for _ in range(2))
    async with Server(tmp_path, CONFIG | {"store": first}) as server:
        api = Api(server)
        [notice] = (await api.call("PATCH", "settings", settings={"store": second}))["notices"]
        reply = await api.get("settings")
        assert "store copy" in notice and "Hidden-word" not in str(reply)
        assert (reply["settings"]["store"], reply["inForce"]["store"]) == tuple(
            each.replace("Hidden-word", "***") for each in (second, first)
        )
        await api.post("settings/revert", key="store")
        assert first in (server.home / "config.yaml").read_text()
        with pytest.raises(Denied, match="No value of store waits"):
            await api.post("settings/revert", key="store")


async def test_what_is_deleted_beside_a_mistake_in_the_config_is_gone(panel, server, api, restored, closed_port):
    url = {"url": f"http://127.0.0.1:{closed_port}/"}
    grants = {"remotes": ["old"], "services": ["old"]}
    config = restored | {"remotes": {"old": url}, "services": {"old": url}}
    server.configure(config | {"agents": config["agents"] | {"old": {"executor": "echo"}, "user": grants}})
    await panel.open("remotes")
    await panel.button("Delete").wait_for()
    server.configure(server.config | {"maxRuntime": 1})
    await panel.button("Delete").click()
    await expect(panel.dialog).to_contain_text("These agents lose it: user")
    await panel.submit("Delete")
    await expect(panel.main).to_contain_text("No remotes yet")
    for route, listed in {"entries/service": "entries", "agents": "agents", "peers": "peers"}.items():
        name = "bob" if route == "peers" else "old"
        await api.call("DELETE", f"{route}/{name}")
        assert name not in [each["name"] for each in (await api.get(route))[listed]]
    assert "maxRuntime" in (await api.get("status"))["config"]["error"]


async def test_the_operator_is_told_who_will_answer_at_the_base_path(panel, server, restored):
    async def answering():
        async with server.http.get(f"{server.url}/.well-known/agent-card.json") as response:
            return (await response.json())["name"] if response.ok else None

    await panel.open("agents/default")
    await expect(panel.main).to_contain_text("Answers at /a2a")
    await panel.button("Delete").click()
    await expect(panel.dialog).to_contain_text("echo will answer at /a2a in place of default")
    await panel.submit("Delete")
    await expect(panel.main.get_by_role("article", name="echo")).to_contain_text("Answers at /a2a")
    assert await answering() == "echo"
    panel.excuse(404)  # the card of the agent that has gone
    await panel.button("New agent").click()
    await expect(panel.dialog).to_contain_text("echo will no longer answer at /a2a")
    await panel.field("Name", panel.dialog).fill("default")
    await expect(panel.dialog).to_contain_text("default will answer at /a2a in place of echo")
    added = await run(server, "agent", "add", "other", "--executor", "echo")
    assert "echo will no longer answer at /a2a" in added.out and await answering() is None


async def test_deleting_a_provider_says_that_its_key_goes_too(panel, server, api, model, restored):
    for name in ("first", "second"):
        await api.post("providers", name=name, settings={"baseUrl": model.url}, key=f"Key-of-the-{name}")
    await panel.open("settings")
    await panel.button("Delete", panel.row("first")).click()
    await expect(panel.dialog).to_contain_text("Its key, A2A_PROVIDER_FIRST, is deleted")
    await panel.submit("Delete")
    assert "Its key, A2A_PROVIDER_SECOND, was deleted" in (await run(server, "provider", "remove", "second")).out
    assert "Key-of-the" not in (server.home / ".credentials.yaml").read_text()


@pytest.mark.thorough
async def test_editing_one_skill_changes_one_line_of_the_config(panel, server, restored):
    text = (
        "adminListen: 127.0.0.1:0\nspareRuntimes: 0\npeers: {}\nagents:\n  echo:\n    executor: echo\n    card:\n"
        "      skills:\n      # Cheap.\n      - id: repeat  # old\n      # Slow.\n      - id: shout\n"
        "        name: Shout  # loud\n"
    )
    (server.home / "config.yaml").write_text(text)
    await panel.open("agents/echo/settings")
    await panel.main.locator('[data-path="card.skills.1.name"] input').fill("Yell")
    await panel.button("Save").click()
    await expect(panel.button("Discard")).to_have_count(0)
    assert (server.home / "config.yaml").read_text() == text.replace("Shout", "Yell")
