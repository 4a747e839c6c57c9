"""A config and credentials that the server may only read, as in a container."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from tests.admin.support import Api, Denied, run
from tests.dsh.support import needs_jail
from tests.support.server import ADMIN_TOKEN, Peer, Refused, Server, answer, peers, token_of

CONFIG = {
    "adminListen": "127.0.0.1:0",
    "metricsListen": "127.0.0.1:0",
    "peers": peers("alice"),
    "remotes": {"other": {"url": "http://127.0.0.1:9/", "tokenEnv": "OTHER_TOKEN", "enabled": False}},
    "agents": {"default": {"executor": "echo"}},
}
SECRETS = {"A2A_ADMIN_TOKEN": ADMIN_TOKEN, "A2A_PEER_ALICE": token_of("alice")}


def project(volume, files):
    """Updates a ConfigMap's or a Secret's volume, in the kubelet's own steps."""
    volume.mkdir(parents=True, exist_ok=True)
    earlier = list(volume.glob("..20*"))
    new = Path(tempfile.mkdtemp(prefix="..2030_01_01_", dir=volume))
    for name, text in files.items():
        (new / name).write_text(text)
    (volume / "..data_tmp").symlink_to(new.name)
    (volume / "..data_tmp").rename(volume / "..data")
    linked = {link.name for link in volume.glob("[!.]*")}
    for name in files.keys() - linked:
        (volume / name).symlink_to(f"..data/{name}")
    for name in linked - files.keys():
        (volume / name).unlink()
    for folder in earlier:
        shutil.rmtree(folder)


@needs_jail
async def test_a_server_follows_its_read_only_volumes_and_refuses_to_edit_them(tmp_path):
    config_map, secret = tmp_path / "config", tmp_path / "home/credentials.d"
    project(config_map, {"config.yaml": json.dumps(CONFIG)})
    project(secret, SECRETS)
    (kept := tmp_path / "home/workspaces/default/carol/kept").parent.mkdir(parents=True)
    kept.touch()
    wrapper = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/"]
    wrapper += ["--ro-bind", config_map, config_map, "--ro-bind", secret, secret]
    async with Server(tmp_path, env={"DSH_A2A_CONFIG": str(config_map / "config.yaml")}, wrapper=wrapper) as server:
        assert answer(await server.peer("alice").send("hello")) == "hello"

        for words, stdin, said in [
            (("peer", "add", "bob"), b"", "The config is read-only here"),
            (("peer", "add", "carol", "--purge"), b"", "The config is read-only here"),
            (("peer", "remove", "alice"), b"", "The config is read-only here"),
            (("remote", "edit", "other", "--token-stdin"), b"a-new-token", "The config is read-only here"),
            (("peer", "rotate", "alice"), b"", f"Give it a new value where {secret / 'A2A_PEER_ALICE'} comes from"),
        ]:
            outcome = await run(server, *words, stdin=stdin)
            assert outcome.status == 1 and said in outcome.err, (words, outcome)
        with pytest.raises(Denied, match=f"Make this edit where {config_map / 'config.yaml'} comes from"):
            await Api(server).call("PATCH", "settings", settings={"retentionDays": 3})
        assert kept.exists() and not (server.home / ".credentials.yaml").exists()

        project(secret, SECRETS | {"A2A_PEER_ALICE": token_of("again"), "A2A_PEER_BOB": token_of("bob")})
        project(config_map, {"config.yaml": json.dumps(CONFIG | {"peers": peers("alice", "bob")})})
        for token in (token_of("again"), token_of("bob")):
            assert answer(await Peer(server, "default", token).send("hello")) == "hello"
        project(secret, SECRETS | {"A2A_PEER_ALICE": token_of("again")})
        for name in ("alice", "bob"):
            with pytest.raises(Refused) as refusal:
                await server.peer(name).send("hello")
            assert refusal.value.status == 401
        for token, status in (("scraper", 200), ("its-successor", 401)):
            project(secret, SECRETS | {"A2A_METRICS_TOKEN": f"{token}\n"})
            scrape = await server.http.get(server.addresses["metricsUrl"], headers={"Authorization": "Bearer scraper"})
            assert scrape.status == status


@needs_jail
@pytest.mark.thorough
def test_a_credentials_file_that_is_mounted_by_itself_is_not_rotated_and_does_not_hinder_a_removal(tmp_path):
    server = Server(tmp_path, CONFIG)
    file = server.home / ".credentials.yaml"

    def command(*words):
        argv = ["bwrap", "--dev-bind", "/", "/", "--ro-bind", file, file, *server.command(*words)]
        return subprocess.run(argv, env=server.env, capture_output=True, text=True)

    assert f"Give it a new value where {file} comes from" in command("peer", "rotate", "alice").stderr
    assert command("peer", "remove", "alice").returncode == 0
    assert "alice" not in (server.home / "config.yaml").read_text()


def test_a_credential_that_cannot_be_read_hides_an_older_one_and_stops_a_start(home):
    home.credentials_file.write_text("KEY: older\n")
    home.credentials_folder.mkdir()
    (file := home.credentials_folder / "KEY").write_text("first")
    (home.credentials_folder / "model-key").write_text("unused")
    config = Config(home)
    assert "model-key is ignored. Name it after its credential" in config.warnings[0]
    file.write_text("rewritten in place")
    assert config.current().credential("KEY") == "rewritten in place"
    file.write_text("newer", "utf-16")
    assert config.current().credential("KEY") is None
    assert config.error == f"{file} is not UTF-8 text. Save it as UTF-8."
    with pytest.raises(ConfigError, match="not UTF-8"):
        Config(home)
