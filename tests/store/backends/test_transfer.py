"""`dsh-a2a store copy`."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from dsh_a2a.store.backends.postgres.connection import QUIET_SECONDS
from dsh_a2a.store.backends.postgres.transaction import Transaction
from dsh_a2a.store.backends.postgres.transfer import copy_store
from dsh_a2a.store.database import StoreError
from dsh_a2a.store.runs import LOST
from tests.store.support import admit, connected, joined
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import Server, answer, last_state, reason, state

CONFIG = {"agents": {"default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}}}}


async def contents(place, tables):
    async with connected(place) as database:
        return {table: {*map(tuple, await database.reader.all(f"SELECT * FROM {table}"))} for table in tables}


async def test_a_server_carries_on_from_the_copy(tmp_path, url):
    async with Receiver() as receiver, Server(tmp_path, CONFIG) as server:
        alice, script = server.peer(), steps(["say", "你好\0🙂"], ["flood", 1 << 20, 5], ["remember", "colour", "red"])
        done = await alice.send(script, messageId="once", contextId="对话")
        asking = await alice.send(steps(["ask", "Which?"]))
        await alice.call("CreateTaskPushNotificationConfig", taskId=asking["id"], url=receiver.url("hook"))
        running = await alice.start(steps(["hold", tmp_path / "never"]))
        queued = await alice.start(steps(["say", "ran"]), contextId=running["contextId"])
        keys_url = f"{alice.url}/.well-known/jwks.json"
        keys = await (await server.http.get(keys_url)).read()
        assert b'"kid"' in keys

        status, _, errors = await server.cli("store", "copy", url)
        assert status == 1 and "Another dsh-a2a server is using" in errors
        await server.stop(kill=True)
        status, output, errors = await server.cli("store", "copy", url)
        assert (status, errors) == (0, "") and "tasks: 4, contexts: 3" in output and "set `store`" in output

        source = server.home / "store.sqlite3"
        with closing(sqlite3.connect(source)) as raw:
            names = {name for (name,) in raw.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
        tables = names - {"replicas", "sqlite_sequence"}
        assert await contents(url, tables) == await contents(source, tables)
        source.unlink()

        server.configure(server.config | {"store": url})
        await server.start()
        assert await alice.get(done) == done == await alice.send(script, messageId="once", contextId="对话")
        assert reason(await alice.get(running)) == LOST
        assert answer(await alice.wait(queued)) == "ran"
        assert answer(await alice.send(steps(["tell", "memory"]), contextId="对话")) == '{"colour": "red"}'
        await alice.call("CreateTaskPushNotificationConfig", taskId=asking["id"], url=receiver.url("second"))
        assert state(await alice.send(steps(["say", "this"]), taskId=asking["id"])) == "COMPLETED"
        await receiver.until(lambda: receiver.accepted("hook") and last_state(receiver.accepted("hook")) == "COMPLETED")
        assert (await alice.list())["totalSize"] == 5
        assert await (await server.http.get(keys_url)).read() == keys


async def test_epochs_are_not_used_again_and_stores_are_not_merged(tmp_path, url):
    source = tmp_path / "store.sqlite3"
    with pytest.raises(StoreError, match="There is no SQLite store"):
        await copy_store(source, url, None)
    async with joined(source) as old:
        await admit(old)
        await old.write_global(lambda batch: batch.db.run("DELETE FROM replicas"))
    await copy_store(source, url, None)
    with pytest.raises(StoreError, match="is not empty"):
        await copy_store(source, url, None)
    async with joined(url) as new:
        assert new.epoch > old.epoch


@pytest.mark.thorough
async def test_a_slow_copy_is_not_taken_for_a_frozen_replica(tmp_path, url, monkeypatch):
    source, load = tmp_path / "store.sqlite3", Transaction.load
    async with joined(source) as store:
        await admit(store)

    async def slowly(db, table, rows):
        await load(db, table, rows)
        if table == "tasks":
            await asyncio.sleep(QUIET_SECONDS + 1.2)

    monkeypatch.setattr(Transaction, "load", slowly)
    assert (await copy_store(source, url, None))["tasks"] == 1


async def test_a_copy_that_fails_leaves_the_target_empty(tmp_path, url):
    source = tmp_path / "store.sqlite3"
    async with joined(source) as store:
        await admit(store)
        await store.write_global(lambda batch: batch.db.run("INSERT INTO shared VALUES (?, x'00')", "a\0b"))
    with pytest.raises(StoreError, match="table shared"):
        await copy_store(source, url, None)
    assert await contents(url, ["pg_stat_user_tables"]) == {"pg_stat_user_tables": set()}
