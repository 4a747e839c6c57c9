"""What a runtime is given of the host's files. The config and the jail must agree on what is private."""

import json
from pathlib import Path

import pytest

import dsh_a2a
from dsh_a2a.config import path_safety
from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import (
    ANONYMOUS,
    AgentSettings,
    IsolationSettings,
    RepositorySettings,
    Settings,
    TlsSettings,
)
from dsh_a2a.dsh.profile import install
from dsh_a2a.dsh.runtime import launch, spare
from dsh_a2a.dsh.spec import build_spec
from dsh_a2a.sandbox import bubblewrap
from dsh_a2a.sandbox.interface import Endpoint
from tests.dsh.support import needs_jail, word
from tests.sandbox.test_sandboxes import output_of
from tests.support.server import CACHE

pytestmark = needs_jail

# Each is made a link to a place of its own, so that no other entry covers it by chance.
FILES = ("config.yaml", "key.pem", "home/.credentials.yaml", "home/store.sqlite3", "dsh/.credentials.yaml", "dsh/.env")
IN_HOME = ("cache", "credentials.d", "runtimes", "artifacts", "workspaces")
FOLDERS = ("cache", *(f"home/{name}" for name in IN_HOME), "elsewhere/other")
PRIVATE = ("home", "dsh", "home/repositories", *FILES, *FOLDERS)


@pytest.fixture(scope="module")
async def installed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSH_A2A_CACHE", str(CACHE))
        return await install.load(Home.locate(tmp_path_factory.mktemp("home")))


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    for number, name in enumerate((*PRIVATE, ".env")):
        (place := tmp_path / f"system/{number}").mkdir(parents=True)
        (place / "secret").write_text("canary\n")
        (tmp_path / name).symlink_to(place / "secret" if name in (*FILES, ".env") else place)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    monkeypatch.setenv("DSH_A2A_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return Home.locate(tmp_path / "home", tmp_path / "config.yaml")


def settings_with(agent):
    other = AgentSettings(isolation=IsolationSettings(workspace_root="elsewhere"))
    return Settings(agents={"a": agent, "other": other}, tls=TlsSettings(cert_file="cert.pem", key_file="key.pem"))


def prepare(home, installed, agent, peer="alice"):
    settings = settings_with(agent)
    (folder := home.config_file.parent / word()).mkdir()
    host = launch.HostServers(Endpoint("http://127.0.0.1:1"), "key")
    return launch.prepare(home, settings, installed, build_spec(home, settings, "a", agent, peer), folder, host)


def refusal_of_workspace(home, folder):
    agent = AgentSettings(isolation=IsolationSettings(peer_workspaces={"alice": str(folder)}))
    return error_of(path_safety.contained(settings_with(agent), home, {}).agents["a"])


def test_a_spare_watches_each_folder_that_its_jail_mounts_and_that_can_be_replaced(home, installed, tmp_path):
    isolation = IsolationSettings(mounts=[str(tmp_path / "python")])
    agent = AgentSettings(skill_dirs=["skills"], repositories=["app"], isolation=isolation)
    settings = Settings(agents={"a": agent}, repositories={"app": RepositorySettings(url="/srv/app.git")})
    spec = spare.without_peer(build_spec(home, settings, "a", agent, "alice"))
    mirror = home.mirror("app", settings.repositories["app"])
    assert {tmp_path / "skills", tmp_path / "python", mirror} <= set(spare.sources_of(home, installed, spec))


def test_every_private_path_is_refused_as_a_workspace(home, tmp_path):
    listed = {path.resolve() for path, _ in path_safety.private_paths(settings_with(AgentSettings()), home)}
    assert listed == {(tmp_path / name).resolve() for name in (*PRIVATE, "home/workspaces/a")}
    for path in listed:
        assert "would expose" in refusal_of_workspace(home, path.parent if path.is_file() else path), path
    assert not refusal_of_workspace(home, tmp_path / "project")


def test_no_part_of_our_own_code_is_a_workspace(home):
    for folder in (Path(dsh_a2a.__file__).parent, install.PLUGINS):
        assert "the code of dsh-a2a itself" in refusal_of_workspace(home, folder)


async def test_every_private_path_is_hidden_in_a_jail(home, installed, tmp_path, monkeypatch):
    """They lie where the system's programs do, which is all of the host that a jail sees."""
    monkeypatch.setattr(bubblewrap, "SYSTEM", (*bubblewrap.SYSTEM, str(tmp_path / "system")))
    monkeypatch.setattr(bubblewrap, "TMP", "/scratch")  # the jail's own /tmp would cover the test's files
    spec, command = prepare(home, installed, AgentSettings()), f"cat {tmp_path}/system/*/secret"
    assert (await output_of(bubblewrap, spec.folder, command)).count("canary") == len(PRIVATE) + 1
    assert "canary" not in await output_of(bubblewrap, spec.folder, command, hidden=spec.hidden)


def test_a_skill_folder_neither_holds_a_private_path_nor_lies_in_a_workspace(home, installed):
    for folder, reason in (("system", "must not read"), ("elsewhere/other/bob", "where a peer can change it")):
        with pytest.raises(ConfigError, match=reason):
            prepare(home, installed, AgentSettings(skill_dirs=[folder]))


def test_the_paths_that_stored_sessions_remember_are_those_of_the_first_release(home, installed, tmp_path):
    (tmp_path / "skills").mkdir()
    agent = AgentSettings(skill_dirs=["skills"])
    trusted, anonymous = prepare(home, installed, agent), prepare(home, installed, agent, ANONYMOUS)
    assert {mount.target for mount in trusted.mounts if mount.writable} == {
        *("/workspace", "/var/dsh/sessions", "/var/dsh/images")
    }
    for spec, skills in ((trusted, "/opt/a2a/8/skills"), (anonymous, "/opt/a2a/7/skills")):
        assert json.dumps([skills]) in (spec.folder / "patch.json").read_text()
