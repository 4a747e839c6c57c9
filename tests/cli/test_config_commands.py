"""Agents, peers and remotes. Each command must do the same with the server up and with it down."""

import asyncio

import pytest

from tests.admin.support import Denied, run, succeed
from tests.support import postgres
from tests.support.remote import MockRemote, skill
from tests.support.server import Peer, Refused, Server, answer

CONFIG = {"agents": {"default": {"executor": "echo"}}}
COMMENT = "# The team's agents.\n"


@pytest.fixture(params=["up", "down"])
def place(request, server, tmp_path):
    place = server if request.param == "up" else Server(tmp_path, CONFIG)
    (place.home / "config.yaml").write_text(
        f"adminListen: 127.0.0.1:0\npeers:\n  alice: {{tokenEnv: A2A_PEER_ALICE}}\n"
        f"{COMMENT}agents:\n  default: {{executor: echo}}\n"
    )
    return place


async def listed(place, kind):
    return {each["name"]: each for each in (await run(place, kind, "list", "--json")).json[f"{kind}s"]}


async def test_an_agent_from_start_to_end(place):
    sets = ["--set", "maxHops=3", "--set", "card.version=1.10", "--set", "approvals=[bash, edit]"]
    assert "trusts no peer" in await succeed(place, "agent", "add", "new", "--executor", "echo", *sets)
    settings = (await listed(place, "agent"))["new"]["settings"]
    assert (settings["trustedPeers"], settings["maxHops"], settings["approvals"]) == ([], 3, ["bash", "edit"])
    assert settings["card"]["version"] == "1.10"

    await succeed(place, "agent", "edit", "new", "--peer", "alice", "--description", "评审: #1", "--unset", "maxHops")
    await succeed(place, "agent", "disable", "new")
    agent = (await listed(place, "agent"))["new"]
    assert (agent["enabled"], agent["peers"], agent["settings"]["maxHops"]) == (False, ["alice"], 5)
    assert agent["settings"]["card"]["description"] == "评审: #1"
    assert (await succeed(place, "agent", "list")).splitlines()[2].split()[:3] == ["new", "disabled", "echo"]

    await succeed(place, "agent", "enable", "new")
    assert (await listed(place, "agent"))["new"]["enabled"]
    await succeed(place, "agent", "remove", "new")
    assert list(await listed(place, "agent")) == ["default"] and COMMENT in (place.home / "config.yaml").read_text()


async def test_an_agents_instructions_and_toolchain_have_options(place, tmp_path_factory):
    tools = str(tmp_path_factory.mktemp("tools"))
    options = ["--mount", tools, "--env", "A=1", "--env", "B=[x=y", "--instructions", "Be brief.", "--web-search"]
    await succeed(place, "agent", "edit", "default", *options, "--workspace-mode", "per-peer")
    await succeed(place, "agent", "edit", "default", "--unset", "isolation.env.A", "--env", "C=true")
    settings = (await listed(place, "agent"))["default"]["settings"]
    assert (settings["instructions"], settings["webSearch"]) == ("Be brief.", True)
    isolation = [settings["isolation"][key] for key in ("mounts", "env", "workspaceMode")]
    assert isolation == [[tools], {"B": "[x=y", "C": "true"}, "per-peer"]


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("agent add default", 1, "exists already"),
        ("agent add x --peer nobody", 1, "nobody"),
        ("agent add x --repository app", 1, "app is not in repositories"),
        ("agent add x --mcp-server notes", 1, "notes is not in mcpServers"),
        ("agent edit default --mount /etc", 1, "would expose"),
        ("agent edit default --set maxHop=1", 1, "maxHops"),
        ("agent remove defualt", 1, "Did you mean default"),
        ("agent remove a/b?c", 1, "no agent named a/b?c"),
        ("agent edit default --unset anonymus", 1, "Did you mean anonymous"),
        ("agent add x --set approvals=[Bash]", 1, "Did you mean bash"),
        ("agent add x --preset standrd", 1, "Choose one of: standard"),
        ("agent edit default --executor session --preset standrd", 1, "agents.default.preset"),
        ("agent edit default --executor no_such_module:run", 1, "cannot be loaded"),
        ("agent edit default --set approvals=[bash", 2, "--set approvals"),
        ("serve --listen 9900", 2, "--listen"),
        ("peer add x --agent nobody", 1, "no agent named nobody"),
        ("peer rotate nobody", 1, "no peer named nobody"),
        ("remote add x ftp://x", 1, "remotes.x.url"),
        ("remote add x http://127.0.0.1:1 --set enabled=false --agent nobody", 1, "no agent named nobody"),
        ("remote refresh nobody", 1, "no remote named nobody"),
        ("agent edit default", 2, "Name something"),
        ("agent edit default --set maxHops", 2, "KEY=VALUE"),
        ("peer add x --adopt --purge", 2, "either"),
    ],
)
async def test_a_mistake_is_named_and_changes_nothing(place, words, status, said):
    before = (place.home / "config.yaml").read_text()
    outcome = await run(place, *words.split())
    assert (outcome.status, outcome.out) == (status, "") and said in outcome.err
    assert (place.home / "config.yaml").read_text() == before


async def test_access_can_be_withdrawn_while_the_config_is_broken(place):
    config = place.home / "config.yaml"
    config.write_text(config.read_text() + "misspelt: 1\n")
    assert "a2a_" in await succeed(place, "peer", "rotate", "alice")
    await succeed(place, "agent", "disable", "default")
    await succeed(place, "peer", "remove", "alice")
    assert "alice" not in config.read_text() and (await run(place, "peer", "add", "bob")).status == 1


async def test_an_agent_can_be_removed_while_the_config_is_broken(place):
    config = place.home / "config.yaml"
    await succeed(place, "agent", "add", "doomed", "--executor", "echo", "--set", "anonymous=true")
    if place.process:
        assert answer(await place.peer(None, "doomed").send("hi")) == "hi"
    config.write_text(config.read_text() + "misspelt: 1\n")
    await succeed(place, "agent", "remove", "doomed")
    assert "doomed" not in config.read_text() and "misspelt" in config.read_text()
    if place.process:
        with pytest.raises(Refused):
            await place.peer(None, "doomed").send("hi")


async def test_with_replicas_a_broken_config_lets_an_agent_be_only_disabled(tmp_path):
    async with Server(tmp_path, CONFIG | {"store": postgres.fresh_database()}) as server:
        config = server.home / "config.yaml"
        config.write_text(config.read_text().replace("{", '{"misspelt": 1,', 1))
        outcome = await run(server, "agent", "remove", "default")
        assert outcome.status == 1 and "disabled, but not removed" in outcome.err
        assert not (await listed(server, "agent"))["default"]["enabled"] and "default" in config.read_text()


@pytest.mark.parametrize("place", ["up"], indirect=True)
async def test_a_revocation_that_the_server_cannot_apply_is_an_error(place):
    config, jwt = place.home / "config.yaml", "{issuer: i, audience: a, subject: s, jwksUrl: 'http://127.0.0.1:1'}"
    config.write_text(config.read_text().replace("peers:\n", f"peers:\n  eve: {{jwt: {jwt}}}\n"))
    assert "eve" in await listed(place, "peer")
    config.write_text(config.read_text() + "eve: [\n")
    outcome = await run(place, "peer", "remove", "eve")
    assert (outcome.status, outcome.out) == (1, "") and "eve can still call" in outcome.err


@pytest.mark.parametrize("place", ["up"], indirect=True)
async def test_a_preview_cannot_send_out_the_admin_token(place, api):
    async with MockRemote() as remote:
        assert (await api.post("remote-preview", settings={"url": remote.url, "timeoutMs": 5000}))["tools"]
        with pytest.raises(Denied, match=r"400 invalid.*admin token"):
            await api.post("remote-preview", settings={"url": remote.url, "tokenEnv": "A2A_ADMIN_TOKEN"})


async def test_a_remote_from_start_to_end(place):
    token, credentials = "token-of-the-remote-0123456789", place.home / ".credentials.yaml"
    async with MockRemote(card={"name": "Far\x1b[2J"}) as remote:
        words = ["remote", "add", "far", remote.url, "--agent", "default", "--token-stdin"]
        shown = await succeed(place, *words, stdin=f"\ufeff{token}\r\n".encode())
        assert "a2a__far__ask" in shown and "Far\\x1b[2J" in shown
        assert token in credentials.read_text() and token not in (place.home / "config.yaml").read_text()
        far = (await listed(place, "remote"))["far"]
        assert (far["agents"], far["hasToken"], far["lastError"]) == (["default"], True, None)

        remote.card["skills"] = [skill("tell")]
        assert "a2a__far__tell" in await succeed(place, "remote", "refresh", "far")
        remote.card["supportedInterfaces"] = []
        assert (await run(place, "remote", "refresh", "far")).status == 1
        assert "failing" in await succeed(place, "remote", "list")

        await succeed(place, "remote", "disable", "far")
        await succeed(place, "remote", "edit", "far", "--token-stdin", stdin=b"another-token-0123456789")
        assert token not in credentials.read_text() and "disabled" in await succeed(place, "remote", "list")
        await succeed(place, "remote", "remove", "far")
    assert await listed(place, "remote") == {} and "another-token" not in credentials.read_text()


@pytest.mark.parametrize("place", ["up"], indirect=True)
async def test_a_token_works_at_once_and_until_it_is_withdrawn(place):
    added = (await run(place, "peer", "add", "carol", "--json")).json
    assert added["agents"] == ["default"]
    assert answer(await Peer(place, "default", added["token"]).send("hi")) == "hi"
    rotated = (await run(place, "peer", "rotate", "carol", "--json")).json
    assert len((await Peer(place, "default", rotated["token"]).list())["tasks"]) == 1
    assert rotated["token"] not in await succeed(place, "peer", "list", "--json")
    await succeed(place, "peer", "remove", "carol")
    for reply in (added, rotated):
        with pytest.raises(Refused) as refusal:
            await Peer(place, "default", reply["token"]).send("hi")
        assert refusal.value.status == 401


@pytest.mark.parametrize("place", ["up"], indirect=True)
async def test_edits_at_once_lose_nothing(place, api):
    names = [f"r{n}" for n in range(6)]
    async with MockRemote() as remote:
        settings = {"url": remote.url, "enabled": False}
        await asyncio.gather(*(api.post("remotes", name=n, settings=settings, agents=["default"]) for n in names))
    assert sorted((await listed(place, "agent"))["default"]["settings"]["remotes"]) == names
