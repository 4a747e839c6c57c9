import json
import re
import socket

import pytest

from dsh_a2a.sandbox import bubblewrap
from tests.admin.support import run
from tests.support.model import CACHE
from tests.support.server import Server

ECHO = {"listen": "127.0.0.1:0", "agents": {"default": {"executor": "echo"}}}
KEY = {"DEEPSEEK_API_KEY": "sk-never-sent-0123456789"}


async def findings(home, result, env=None):
    outcome = await run(home, "doctor", "--json", env={"DSH_A2A_CACHE": str(CACHE)} | (env or {}))
    checks = json.loads(outcome.out)["checks"]
    assert outcome.status == any(each["result"] == "fail" for each in checks)
    return {each["check"]: each["detail"] for each in checks if each["result"] == result}


async def test_a_sound_home_passes_and_gets_no_store(tmp_path):
    home = Server(tmp_path, ECHO | {"agents": {"default": {}}})
    assert await findings(home, "fail", KEY) == {}
    assert {"config", "dsh", "model key", "store", "ports"} <= set(await findings(home, "ok", KEY))
    assert not list(home.home.glob("store*"))


@pytest.mark.parametrize(
    ("agent", "env", "check", "advice"),
    [
        ({"misspelt": 1}, KEY, "config", "misspelt"),
        ({"executor": "no_such_module:run"}, KEY, "executor", "no_such_module"),
        ({"preset": "unheard-of"}, KEY, "dsh", "Choose one of: standard"),
        ({"approvals": ["todo_write", "read", "web_*", "bsh"]}, KEY, "approvals", "no tool bsh"),
        ({}, {}, "model key", "DEEPSEEK_API_KEY is not set"),
    ],
)
async def test_a_fault_is_named_with_its_fix(tmp_path, agent, env, check, advice):
    failed = await findings(Server(tmp_path, ECHO | {"agents": {"default": agent}}), "fail", env)
    assert list(failed) == [check] and advice in failed[check]


async def test_a_plugin_that_cannot_be_loaded_fails(tmp_path):
    rows = "{id: a, name: no-such-plugin, disabled: true}, {id: b, name: '@deepseek-ai/dsh-nope'}"
    (tmp_path / "bad.yml").write_text(f"- insert: [{rows}]")
    failed = await findings(Server(tmp_path, ECHO | {"agents": {"default": {"patches": ["../bad.yml"]}}}), "fail", KEY)
    assert "dsh-nope of a patch cannot be loaded" in failed["dsh"]


@pytest.mark.parametrize(("sandbox", "result"), [("auto", "warn"), ("bubblewrap", "fail"), ("none", "warn")])
async def test_a_missing_jail_matters_as_the_agent_says(tmp_path, monkeypatch, sandbox, result):
    monkeypatch.setattr(bubblewrap, "probe", lambda: bubblewrap.Probe(False, "Install it."))
    home = Server(tmp_path, ECHO | {"agents": {"default": {"isolation": {"sandbox": sandbox}}}})
    assert re.match(r"Agent default|agents\.default", (await findings(home, result, KEY))["jail"])


async def test_a_config_with_no_agent_is_pointed_out(tmp_path):
    assert "agent add" in (await findings(Server(tmp_path, ECHO | {"agents": {}}), "warn"))["config"]


async def test_a_taken_port_and_readable_tokens_fail(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        home = Server(tmp_path, ECHO | {"listen": f"127.0.0.1:{holder.getsockname()[1]}"})
        (home.home / ".credentials.yaml").chmod(0o644)
        failed = await findings(home, "fail")
        shown = await run(home, "doctor")
    assert "already in use" in failed["ports"] and "chmod 600" in failed["config"]
    assert shown.status == 1 and "fail  ports" in shown.out
