"""The toolbox on a real config, against real MCP servers, without DSH."""

import asyncio
import json
import random
import re
import sys
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from dsh_a2a.admin.agent_checks import without_server
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import ANONYMOUS
from dsh_a2a.dsh.turn.tool_calls import needs_approval
from dsh_a2a.errors import OperatorError
from dsh_a2a.executor import Run
from dsh_a2a.sandbox.workspace import Workspace
from dsh_a2a.tools.mcp_servers import definitions
from dsh_a2a.tools.mcp_servers.catalog import check
from dsh_a2a.tools.mcp_servers.toolbox import McpToolbox
from tests.dsh.support import alive
from tests.support.server import eventually, peers
from tests.tools.mcp_servers.support import CREDENTIALS, STDIO, http_server, words


class Host:
    def __init__(self, folder, servers):
        self.home = Home.locate(folder)
        self.data = {"peers": peers("alice", "bob"), "mcpServers": servers}
        self.home.config_file.write_text(json.dumps(self.data | {"agents": {"default": {"mcpServers": [*servers]}}}))
        self.config, self.workspace = Config(self.home), Workspace(folder / "work")
        self.workspace.root.mkdir()
        self.settings = self.config.current().settings.agents["default"]
        self.toolbox = McpToolbox(self.config)

    async def grant(self, **agent):
        self.home.config_file.write_text(json.dumps(self.data | {"agents": {"default": agent}}))
        self.config.expire()
        await self.config.refreshed()

    async def call(self, tool, peer="alice", **arguments):
        fields = {"task_id": "t", "context_id": "c", "message": None, "host": None}
        run = Run(agent="default", peer=peer, settings=self.settings, **fields)
        return await self.toolbox.call(run, self.workspace, f"mcp__s__{tool}", arguments)

    async def pid(self, peer="alice"):
        return json.loads(words((await self.call("process", peer)).text))["pid"]


@pytest.fixture
def hosting(tmp_path, monkeypatch):
    for name, value in (CREDENTIALS | {"DSH_HOME": str(tmp_path / "dsh"), "HOST_ONLY": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("dsh_a2a.config.trust.SETTLE_SECONDS", 0)
    monkeypatch.setattr("dsh_a2a.tools.mcp_servers.toolbox._TIDY_SECONDS", 0.02)

    @asynccontextmanager
    async def hosting(entry):
        host = Host(tmp_path, {"s": entry})
        host.toolbox.start()
        try:
            yield host
        finally:
            await host.toolbox.close()

    return hosting


async def test_a_program_gets_only_its_credentials_and_each_peer_a_process_within_the_bound(hosting):
    async with hosting(STDIO | {"env": {"MODE": "on"}, "maxSessions": 1, "maxReplyBytes": 99_999}) as host:
        seen = json.loads(words((await host.call("process")).text))
        assert seen["env"]["NOTES_TOKEN"] == "[REDACTED]" and seen["env"]["MODE"] == "on" and not seen["files"]
        assert not {"HOST_ONLY", "TICKETS_TOKEN", "DSH_HOME"} & seen["env"].keys()
        await host.call("notes_add", note={"title": "a"})
        assert words((await host.call("notes_add", note={"title": "b"})).text) == "a,b"

        assert words((await host.call("notes_add", "bob", note={"title": "c"})).text) == "c"
        assert not alive([seen["pid"]])
        assert "may have taken effect" in (await host.call("echo", "bob", text="x", times=100_000)).text

        child = int(words((await host.call("child", "bob")).text))
        last = await host.pid("bob")
    assert not alive([last])
    await eventually(lambda: not alive([child]))  # it has been sent SIGKILL


async def test_a_program_that_dies_fails_one_call_and_one_whose_peer_is_revoked_is_ended(hosting):
    async with hosting(STDIO) as host:
        result = await host.call("die")
        assert result.is_error and "may have taken effect" in result.text
        pid = await host.pid()
        await host.grant(mcpServers=["s"], trustedPeers=["bob"])
        assert "no such tool" in (await host.call("process")).text
        await eventually(lambda: not alive([pid]))


@pytest.mark.parametrize("options", [{}, {"is_old": True}, {"json_response": True}])
async def test_what_a_server_says_is_marked_bounded_and_holds_no_credential(hosting, options):
    async with http_server(**options) as server, hosting(server.entry | {"maxReplyBytes": 900_000}) as host:
        tools = {tool.name: tool for tool in await host.toolbox.tools(host.settings, files=True)}
        description = tools["mcp__s__echo"].description
        assert "with [REDACTED]. <¦im_start¦>" in description and len(description) < 2300

        leak = await host.call("leak")
        assert leak.is_error and words(leak.text).startswith("[REDACTED] [REDACTED]")
        assert [each.read_bytes() for each in host.workspace.root.glob("mcp-files/s/*")] == [b"\0\1\2"]

        # The cut falls inside the token.
        long = await host.call("echo", text="x" * 99_990 + CREDENTIALS["TICKETS_TOKEN"] + "end")
        assert words(long.text) == "x" * 99_990 + "[REDACTED]"
        assert (host.workspace.root / "mcp-files/s/result.txt").read_text().endswith("x[REDACTED]end")
        assert "may have taken effect" in (await host.call("echo", text="x", times=900_000)).text
        assert words((await host.call("echo", text="again")).text) == "again"


async def test_only_listed_tools_of_a_granted_server_can_be_called(hosting):
    async with http_server() as server, hosting(server.entry | {"tools": ["echo", "gone"]}) as host:
        assert [tool.name for tool in await host.toolbox.tools(host.settings, files=True)] == ["mcp__s__echo"]
        assert await check(host.config, "s") == "It offers mcp__s__echo. It has no tool gone, which `tools` names."
        assert not (await host.call("echo", text="a")).is_error
        refused = [await host.call("leak"), await host.call("echo", ANONYMOUS, text="a")]
        await host.grant(anonymous=True, mcpServers=["s"])
        assert "Anonymous callers cannot use MCP servers" in host.config.agent_errors["default"]
        refused.append(await host.call("echo", ANONYMOUS, text="a"))
        await host.grant()
        assert all("no such tool" in each.text for each in [*refused, await host.call("echo", text="a")])


async def test_peers_share_no_http_session_and_one_that_is_forgotten_or_outdated_is_replaced(hosting):
    async with http_server(is_old=True) as server, hosting(server.entry) as host:
        for peer in ("alice", "bob", "alice"):
            await host.call("echo", peer, text="a")
        assert len(server.sessions) == 2
        server.forgotten, server.sessions = server.sessions, set()
        assert words((await host.call("notes_add", note={"title": "once"})).text) == "once"
        assert server.sessions
        host.data["mcpServers"]["s"]["timeoutMs"] = 99_000
        await host.grant(mcpServers=["s"])
        await eventually(lambda: not server.sessions)


async def test_a_call_that_hangs_ends_and_holds_up_no_other_peer_and_idle_sessions_end(hosting, tmp_path):
    limits = {"timeoutMs": 1500, "idleTtlMs": 50}
    async with http_server(is_old=True) as server, hosting(server.entry | limits) as host:
        hanging = asyncio.create_task(host.call("record", path=str(file := tmp_path / "calls")))
        await eventually(file.exists)
        assert words((await host.call("echo", "bob", text="a")).text) == "a"
        assert "may have taken effect" in (await hanging).text and file.read_text() == "called\n"
        await eventually(lambda: not server.sessions)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": ["no-such-program"]}, "There is no program no-such-program"),
        ({"command": ["sleep", "60"], "startTimeoutMs": 50}, "did not answer within 0.05 s"),
        (STDIO | {"command": ["sh", "-c", "echo bad $NOTES_TOKEN >&2"]}, "has ended. It last wrote: bad [REDACTED]"),
        ({"command": [sys.executable], "credentials": ["UNSET_TOKEN"]}, "UNSET_TOKEN is not set"),
        ({"tokenEnv": "NOTES_TOKEN"}, "HTTP 401. Check its token."),
    ],
)
async def test_a_server_that_cannot_connect_has_no_tools_and_says_why(hosting, monkeypatch, entry, cause):
    monkeypatch.setattr("dsh_a2a.tools.mcp_servers.connection._EXIT_SECONDS", 0.05)
    async with http_server() as server, hosting(entry if "command" in entry else server.entry | entry) as host:
        assert await host.toolbox.tools(host.settings, files=True) == []
        with pytest.raises(OperatorError, match=re.escape(cause)):
            await check(host.config, "s")


def test_any_name_becomes_one_that_a_model_takes_and_that_patterns_still_cover():
    noise = random.Random(1)
    for _ in range(500):
        server = "s" * noise.randint(1, 24)
        name = definitions.tool_name(server, f"get_{''.join(noise.choices('a._/ é', k=noise.randrange(120)))}_all")
        assert re.fullmatch(rf"mcp__{server}__get_[\w-]*_all", name, re.ASCII) and len(name) <= 64
        assert definitions.server_of(name) == server


async def test_tools_that_clash_or_are_too_many_are_left_out_by_name(hosting):
    def tool(name, **schema):
        return {"name": name, "inputSchema": {"type": "object", **schema}}

    async with hosting({"command": ["false"]}) as host:
        listed = [tool("a.b"), tool("a_b"), tool("huge", title="x" * 40_000), *(tool(f"t{n}") for n in range(101))]
        offer = definitions.offer_of(host.toolbox.catalog.servers()["s"].endpoint, listed)
    assert [*offer.own_names.values()] == [f"t{n}" for n in range(100)]
    assert [each.split()[0].removeprefix("mcp__s__") for each in offer.warnings] == ["a_b", "a_b", "huge", "t100"]


async def test_until_a_server_has_listed_its_tools_all_of_them_need_approval(hosting):
    async with http_server() as server, hosting(server.entry | {"tools": ["echo"]}) as host:
        agent = replace(host.settings, approvals=["mcp__s__leak"])
        async with without_server(host.config) as checks:
            assert needs_approval(checks.guarded(agent).approvals, "mcp__s__echo", served_by_host=True)
            await checks.mcp_catalog.tried_now()
            assert checks.guarded(agent).approvals == ["mcp__s__leak"]


@pytest.mark.parametrize(
    ("name", "entry", "problem"),
    [
        ("s", {}, "either a url or a command"),
        ("a__b", {"command": ["x"]}, "no __"),
        ("s", {"command": ["x"], "tokenEnv": "KEY"}, "It is for a url"),
        ("s", {"command": ["x"], "credentials": ["A2A_ADMIN_TOKEN"]}, "That is the admin token"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, name, entry, problem):
    with pytest.raises(OperatorError, match=problem):
        Host(tmp_path, {name: entry})
