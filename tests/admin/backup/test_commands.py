"""`dsh-a2a backup` and `restore`. tests/upgrade has them with DSH, and on an older schema."""

import asyncio
import gzip
import json
import os
import shutil
import stat
import subprocess
import tarfile

import pytest

from dsh_a2a.admin.backup import BackupError
from dsh_a2a.admin.backup.restore import restore
from dsh_a2a.config.home import Home
from dsh_a2a.store.backends import snapshot
from dsh_a2a.store.backends.postgres import transfer
from tests.store.support import admit, connected, joined
from tests.support import postgres
from tests.support.puppet import PUPPET, steps
from tests.support.server import Server, answer, state, token_of

CONFIG = {"agents": {"default": {"executor": PUPPET}}}


def mode(path):
    return stat.S_IMODE(path.lstat().st_mode)


@pytest.mark.parametrize(
    ("source", "target"),
    [("sqlite", "sqlite"), ("postgres", "postgres"), pytest.param("postgres", "sqlite", marks=pytest.mark.thorough)],
)
async def test_a_running_server_is_backed_up_and_carries_on_from_the_restore(tmp_path, source, target):
    file, second = tmp_path / "backup.tar.gz", Server(tmp_path / "second")
    store = {"store": postgres.fresh_database()} if source == "postgres" else {}
    async with Server(tmp_path / "first", CONFIG | store) as first:
        alice, script = first.peer(), steps(["say", "你好\0🙂"], ["flood", 1 << 16, 2], ["remember", "colour", "red"])
        done = await alice.send(script, messageId="once", contextId="对话")
        asking = await alice.send(steps(["ask", "Which?"]))
        keys = await (await first.http.get(f"{alice.url}/.well-known/jwks.json")).read()
        (first.home / ".credentials.yaml").chmod(0o644)
        assert await first.cli("backup", file) == (0, "", "Backed up tasks: 2, contexts: 2, files: 0.\n")
        await alice.send(steps(["say", "too late"]))
        assert mode(file) == 0o600 and sorted(os.listdir(tmp_path)) == ["backup.tar.gz", "first", "second"]

        status, _, errors = await first.cli("restore", file)
        assert status == 1 and "is not empty" in errors
        if store:
            status, _, errors = await second.cli("restore", file)
            assert status == 1 and "The PostgreSQL database is not empty" in errors
            assert os.listdir(second.home) == [".edit.lock"]
        assert (await alice.list())["totalSize"] == 3

    options = ["--store", postgres.fresh_database() if target == "postgres" else "sqlite"] if store else []
    status, output, errors = await second.cli("restore", "-", *options, stdin=file.read_bytes())
    assert status == 0 and "tasks: 2, contexts: 2" in output and "Revoke them" in errors
    assert mode(second.home) == 0o700 and {mode(path) for path in second.home.iterdir() if path.is_file()} == {0o600}
    assert (second.home / "store.sqlite3").exists() == (target == "sqlite")
    async with second:
        alice = second.peer()
        assert await alice.get(done) == done == await alice.send(script, messageId="once", contextId="对话")
        assert answer(await alice.send(steps(["tell", "memory"]), contextId="对话")) == '{"colour": "red"}'
        assert state(await alice.send(steps(["say", "this"]), taskId=asking["id"])) == "COMPLETED"
        assert (await alice.list())["totalSize"] == 3
        assert await (await second.http.get(f"{alice.url}/.well-known/jwks.json")).read() == keys


async def test_postgresql_is_read_at_one_moment_and_its_epochs_are_not_used_again(tmp_path, monkeypatch):
    url, file, tables = postgres.fresh_database(), tmp_path / "store.sqlite3", transfer._tables
    async with joined(url) as store:
        await admit(store)

        async def after_another_task(db):
            await admit(store)
            return await tables(db)

        monkeypatch.setattr(transfer, "_tables", after_another_task)
        async with joined(url) as gone:
            await gone.write_global(lambda batch: batch.db.run("DELETE FROM replicas WHERE epoch = ?", gone.epoch))
        assert await snapshot.take(url, None, file) == (1, 1)
        assert await store.reader.one("SELECT 1 FROM tasks HAVING count(*) = 2")
    async with joined(file) as restored:
        assert restored.epoch > gone.epoch


@pytest.fixture(scope="module")
async def stopped(tmp_path_factory):
    """A home with a mounted credential and workspaces in three places, and its backup."""
    folder = tmp_path_factory.mktemp("backup")
    elsewhere = {"executor": "echo", "isolation": {"workspaceRoot": str(folder / "own")}}
    server = Server(folder, {"agents": {"default": {"executor": "echo"}, "other": elsewhere}})
    for path in ("own/other/alice", "disk/default/alice", "linked", "home/credentials.d", "home/cache"):
        (folder / path).mkdir(parents=True)
        (folder / path / "KEPT").write_text(token_of("mounted"))
    (server.home / "workspaces").symlink_to(folder / "disk")
    (folder / "disk/default/bob").symlink_to(folder / "linked")
    async with joined(server.home / "store.sqlite3") as store:
        await admit(store)
    server.backup = folder / "backup.tar.gz"
    server.status, _, server.said = await server.cli("backup", server.backup)
    return server


def test_a_backup_follows_the_operators_link_and_names_the_workspaces_that_it_lacks(stopped):
    assert stopped.status == 0
    assert stopped.said.splitlines()[1:] == [
        "These workspaces are outside the home. Back them up yourself:",
        *(f"  {stopped.folder / name}" for name in ("linked", "own/other")),
    ]
    with tarfile.open(stopped.backup) as tar:
        assert sorted(member.name for member in tar if member.isfile()) == [
            "backup.json",
            *("home/.credentials.yaml", "home/config.yaml", "home/credentials.d/KEPT"),
            *("home/workspaces/default/alice/KEPT", "store.sqlite3"),
        ]


async def test_a_backup_replaces_no_file_and_leaves_none_that_a_peer_could_read_or_that_is_partial(stopped, tmp_path):
    before = stopped.backup.read_bytes()
    (link := tmp_path / "link").symlink_to(tmp_path / "nothing")
    for target, said in [
        (stopped.backup, "exists already"),
        (link, "exists already"),
        (stopped.home / "backup", "is in the home or in a workspace"),
        (stopped.folder / "own/other/alice/backup", "is in the home or in a workspace"),
    ]:
        status, _, errors = await stopped.cli("backup", target)
        assert status == 1 and said in errors
    unused = Server(tmp_path / "unused", CONFIG)
    status, _, errors = await unused.cli("backup", tmp_path / "backup")
    assert status == 1 and "No server has used this store yet" in errors
    assert stopped.backup.read_bytes() == before and sorted(os.listdir(tmp_path)) == ["link", "unused"]


async def test_a_restore_keeps_a_mounted_config_and_credentials(stopped, tmp_path):
    home = Home(tmp_path / "home", tmp_path / "config.yaml")
    home.credentials_folder.mkdir(parents=True)
    (home.credentials_folder / "KEPT").write_text("newer")
    home.config_file.write_text("agents: {}\n")
    with pytest.raises(BackupError, match="Set it there"), stopped.backup.open("rb") as file:
        await asyncio.to_thread(restore, home, file, "postgresql://a2a@127.0.0.1:9/unused")
    with stopped.backup.open("rb") as file:
        restored = await asyncio.to_thread(restore, home, file)
    assert (home.config_file.read_text(), (home.credentials_folder / "KEPT").read_text()) == ("agents: {}\n", "newer")
    assert json.loads((home.root / "config.yaml.from-backup").read_text()) == stopped.config
    assert sum("was kept" in notice for notice in restored.notices) == 2
    async with connected(home.store_file) as database:
        assert await database.reader.one("SELECT 1 FROM tasks")


def without_store(whole):
    plain = gzip.decompress(whole)
    return gzip.compress(plain[: plain.index(b"store.sqlite3\0")])


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda whole: whole[: len(whole) // 2], "damaged"),
        (lambda whole: whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:], "CRC"),
        (lambda whole: b"", "no backup"),
        (lambda whole: b"SQLite format 3\0", "no backup"),
        (without_store, "was not finished"),
        (lambda whole: gzip.compress(gzip.decompress(whole).replace(b'"format": 1', b'"format": 2')), "newer kind"),
    ],
)
def test_a_damaged_backup_restores_nothing(stopped, tmp_path, damage, said):
    (tmp_path / "damaged").write_bytes(damage(stopped.backup.read_bytes()))
    with pytest.raises(BackupError, match=said), open(tmp_path / "damaged", "rb") as file:
        restore(Home.locate(tmp_path / "home"), file)
    assert os.listdir(tmp_path / "home") == [".edit.lock"]


def test_root_does_not_restore_into_another_users_home(stopped, tmp_path, monkeypatch):
    if os.geteuid() == 0:
        shutil.chown(tmp_path, "nobody")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(BackupError, match="Run this as that user"), stopped.backup.open("rb") as file:
        restore(Home.locate(tmp_path), file)
    assert os.listdir(tmp_path) == []


def test_a_backup_goes_to_standard_output(stopped):
    made = subprocess.run(stopped.command("backup", "-"), env=stopped.env, capture_output=True, check=True)
    listed = subprocess.run(["tar", "-tz"], input=made.stdout, capture_output=True, check=True)
    assert listed.stdout.endswith(b"\nstore.sqlite3\n") and listed.stdout.count(b"store.sqlite3") == 1
    assert list(stopped.home.glob(".dsh-a2a-*")) == []
