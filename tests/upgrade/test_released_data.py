"""Today's code on the homes and stores that release 0.1.0 wrote. `record.py` made them, and says what they hold."""

import json
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

from dsh_a2a.store.runs import LOST
from dsh_a2a.store.schema import migrations
from tests.dsh.support import needs_jail
from tests.store.support import connected
from tests.support import postgres
from tests.support.model import bash, echo, script
from tests.support.receiver import Receiver
from tests.support.server import Server, answer, last_state, reason, state
from tests.upgrade.record import ADMIN_READS, RECEIVER, REPORT, TEXT, sign_in


def unpack(kind, folder):
    """Returns the store's place, and the release's own answers."""
    with tarfile.open(Path(__file__).parent / f"0.1.0/{kind}.tar.xz") as tar:
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12's Python has no filters
        tar.extractall(folder)
    place, config = folder / "home/store.sqlite3", folder / "home/config.yaml"
    if kind == "postgres":
        place = postgres.fresh_database()
        argv = [postgres.program("psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", folder / "store.sql", place]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
        config.write_text(re.sub(r"(?m)^store: .*", f"store: {place}", config.read_text()))
    return place, json.loads((folder / "answers.json").read_text())


def holds(now, then):
    """A reply may have gained fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return now == then


def all_among(then, now):
    return bool(then) and all(any(holds(row, old) for row in now) for old in then)


@needs_jail
@pytest.mark.parametrize("restored", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_everything_is_whole_and_carries_on(tmp_path, model, kind, restored):
    _, then = unpack(kind, tmp_path)
    server = Server(tmp_path, env=model.env)
    if restored:
        server, _ = await backed_up_and_restored(server, kind)
    with open(server.home / "config.yaml", "a") as config:
        config.write("spareRuntimes: 0\n")
    async with Receiver(**RECEIVER) as receiver, server:
        api, peer = sign_in(server)
        stored = then["tasks"]
        tasks = {name: each["task"] for name, each in stored.items()}
        first, echoing = peer("FIRST", "default"), peer("FIRST", "echo")

        # What the kill interrupted: no checkpoint lets the one carry on, and the other has not run yet.
        assert answer(await first.wait(tasks["queued"])) == "ran once"
        interrupted = await first.get(tasks["running"])
        assert (reason(interrupted), answer(interrupted)) == (LOST, "half")

        for name, each in stored.items():
            caller = peer(each["peer"], each["agent"])
            assert name in ("running", "queued") or await caller.get(each["task"]) == each["task"]
            assert await caller.call("ListTaskPushNotificationConfigs", taskId=each["task"]["id"]) == each["webhooks"]
        assert (await first.list())["totalSize"] == 4 and (await api.get("tasks"))["total"] == len(tasks) == 8
        assert await echoing.send(TEXT, messageId="once", contextId="对话") == tasks["text"]
        delivered = tasks["conversation"]["artifacts"][1]["parts"][0]["url"].replace(then["url"], server.url)
        assert await (await server.http.get(delivered, headers=first.headers)).read() == REPORT
        assert await (await server.http.get(f"{echoing.url}/.well-known/jwks.json")).json() == then["keys"]

        now = {path: await api.get(path, **fields) for path, fields in ADMIN_READS.items()}
        assert all_among(then["audit"]["entries"], now["audit"]["entries"])
        contexts = [
            {key: each[key] for key in ("id", "agent", "peer", "turns", "tasks", "session")}
            for each in then["contexts"]["contexts"]
        ]
        assert all_among(contexts, now["contexts"]["contexts"])
        # The release did not record the model, which keeps its rows apart from those of the task that has just run.
        usage = [row | each for row in now["usage"]["usage"] for each in row["models"] if not each["model"]]
        assert all_among(then["usage"]["usage"], usage)

        assert answer(await first.send("teal", taskId=tasks["question"]["id"])) == "Noted."
        assert "Which colour?" in model.calls("teal")[-1].text
        await receiver.until(lambda: receiver.accepted("hook") and last_state(receiver.accepted("hook")) == "COMPLETED")
        assert "Which colour?" in json.dumps(receiver.accepted("hook"))  # it was owed since before the upgrade
        sent = {
            (each.headers["Authorization"], each.headers["X-A2A-Notification-Token"])
            for each in receiver.arrivals["hook"]
        }
        assert sent == {("Basic eDp5", "hook-token")}

        going_on = script(bash("cat note.txt"), echo())
        task = await first.send(going_on, contextId=tasks["conversation"]["contextId"])
        assert (state(task), answer(task).strip()) == ("COMPLETED", "plum")
        remembered = model.calls(going_on)[-1].text
        assert "Remember the marmalade." in remembered and "The password is quince." in remembered


async def backed_up_and_restored(server, kind):
    """Returns a server for the restored home, and the place of its store."""
    copy, file = Server(server.folder / "restored", env=server.env), server.folder / "backup.tar.gz"
    place = postgres.fresh_database() if kind == "postgres" else copy.home / "store.sqlite3"
    assert (await server.cli("backup", file))[0] == 0
    assert (await copy.cli("restore", file, "--store", place if kind == "postgres" else "sqlite"))[0] == 0
    return copy, place


@pytest.mark.thorough("postgres")
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_a_backup_and_its_restore_leave_the_store_as_the_release_can_open_it(tmp_path, kind):
    place, _ = unpack(kind, tmp_path)
    tables = set(re.findall(r"CREATE TABLE (\w+)", migrations()[0]))
    _, restored = await backed_up_and_restored(Server(tmp_path), kind)
    async with connected(place) as original, connected(restored) as copy:
        for table in tables - {"replicas"} | {"migrations"}:
            then, now = [{*map(tuple, await each.reader.all(f"SELECT * FROM {table}"))} for each in (original, copy)]
            assert now == then and (table != "migrations" or then == {(1,)})
