"""Which mounts, variables and instruction files are refused, and which get a warning."""

import os
import socket

import pytest

from dsh_a2a.admin.doctor import agent_warnings
from dsh_a2a.config import mounts
from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.home import Home
from dsh_a2a.config.validation import validate


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    for name in ("user/.ssh/keys", "user/.m2/repository", "dsh/skills", "home/tools/bin", "home/workspaces/b/bob"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "to-keys").symlink_to(tmp_path / "user/.ssh")
    (tmp_path / "home/workspaces/b/bob/link").symlink_to(tmp_path / "home/tools")
    return Home.locate(tmp_path / "home")


def agent(home, entry, others=None):
    return validate({"agents": {"a": entry, **(others or {})}}, home).agents["a"]


@pytest.mark.parametrize(
    "path",
    [
        *("/", "/etc", "/proc/self", "/tmp", ".", "..", "tools/..", "missing", "../dsh/skills", "../to-keys"),
        *("~", "~/.ssh/keys", "~/.m2", "workspaces", "workspaces/b/bob", "workspaces/b/bob/link"),
    ],
)
def test_a_mount_that_would_expose_something_is_refused(home, path):
    assert "isolation.mounts[1]" in str(error_of(agent(home, {"isolation": {"mounts": ["tools", path]}})))


def test_a_mount_is_refused_once_another_agents_workspaces_are_in_it(home):
    entry = {"isolation": {"mounts": ["tools", "~/.m2/repository"]}}
    assert not error_of(agent(home, entry))
    assert "workspaces" in str(error_of(agent(home, entry, {"b": {"isolation": {"workspaceRoot": "tools/work"}}})))


@pytest.mark.parametrize(
    ("name", "text", "is_refused"),
    [
        (".netrc", "", True),
        ("pip.conf", "index-url = https://bot:secret@mirror.test/", True),
        ("pip.conf", "index-url = https://mirror.test:8443/", False),
        ("npmrc", "//mirror.test/:_authToken=secret", True),
        (".git/config", "url = https://0123456789abcdef01234567@git.test/pyenv", True),
        (".git/config", "url = https://bot@git.test/pyenv\nsigningkey = 0123456789abcdef", False),
        (".condarc", "channels: [https://conda.test/t/ab-0123456789abcdef0123/team]", True),
        (".yarnrc.yml", "npmAuthToken: 0123456789abcdef", True),
        (".yarnrc.yml", "npmAuthToken: ${THE_TOKEN_OF_THE_MIRROR}", False),
        ("credentials.toml", 'token = "0123456789abcdef"', True),
        (".env", "export API_KEY=sk-0123456789abcdef", True),
        (".env", "API_KEY=\nTLS_KEY=/etc/ssl/private/server", False),
        ("settings.xml", "<password>secret</password>", True),
        ("settings.xml", "<!--\n<password>example</password> -->", False),
    ],
)
def test_credentials_in_a_mount_are_found(home, name, text, is_refused):
    (file := home.root / "tools/bin" / name).parent.mkdir(exist_ok=True)
    file.write_text(text)
    assert bool(mounts.exposed_in(home.root / "tools")) == bool(mounts.exposed_in(file)) == is_refused


def test_sockets_and_pipes_are_found(tmp_path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "s"))
        assert mounts.socket_refusal(tmp_path) and mounts.exposed_in(tmp_path).path.name == "s"
        (tmp_path / "s").unlink()
        assert not mounts.socket_refusal(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert mounts.exposed_in(tmp_path).path.name == "pipe"


@pytest.mark.parametrize("name", ["DSH_HOME", "DEEPSEEK_BASE_URL", "https_proxy", "A=B", "1A"])
def test_a_variable_that_is_not_the_agents_to_set_is_refused(home, name):
    assert "isolation.env." in str(error_of(agent(home, {"isolation": {"env": {name: "x"}}})))


def test_instructions_that_a_peer_could_change_are_refused(home):
    (file := home.root / "tools/rules.md").touch()
    data = {"agents": {"a": {"instructionsFile": str(file), "isolation": {"peerWorkspaces": {"bob": "tools"}}}}}
    broken = validate(data | {"peers": {"bob": {"tokenEnv": "BOB"}}}, home).agents["a"]
    assert "the instructions of agent a" in str(error_of(broken))


@pytest.mark.parametrize("command", [["tools/a/server"], ["python3", "{home}/tools/a/server"]])
def test_an_mcp_servers_program_that_a_peer_could_change_is_refused(home, command):
    (home.root / "tools/a").mkdir()
    (home.root / "tools/a/server").touch()
    data = {"mcpServers": {"notes": {"command": [each.format(home=home.root) for each in command]}}}
    agents = {"a": {"isolation": {"workspaceMode": "shared", "workspaceRoot": "tools"}}}
    assert "MCP server notes" in error_of(validate(data | {"agents": agents}, home).agents["a"])


def test_what_will_not_work_as_meant_gets_a_warning(home):
    (home.root / "tools/bin/python").symlink_to("/opt/python/bin/python")
    env = {"PATH": f"{home.root}/tools/bin:/opt/node/bin:$PATH", "NPM_TOKEN": "x", "TOKENIZERS_PARALLELISM": "0"}
    found = agent_warnings.warnings(home, agent(home, {"isolation": {"mounts": ["tools"], "env": env}}))
    keys = [key for key, _ in found]
    assert keys == ["isolation.env.NPM_TOKEN", "isolation.env.PATH", "isolation.mounts[0]"]
