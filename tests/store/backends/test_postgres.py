"""The driver against a server that refuses, hangs, restarts and fills."""

import asyncio
import os
import signal
import threading

import pytest

from dsh_a2a import fairness
from dsh_a2a.store.backends.postgres import Postgres, signals
from dsh_a2a.store.backends.postgres.connection import RETRY_SECONDS, Connector, ManagedConnection, Readers
from dsh_a2a.store.database import StoreError, Unavailable
from dsh_a2a.store.schema import migrate
from tests.store.support import connected
from tests.support.network import free_port
from tests.support.postgres import Cluster
from tests.support.server import eventually


@pytest.fixture(scope="module")
def cluster():
    with Cluster(synchronous_commit="off") as cluster:
        rules = cluster.data / "pg_hba.conf"
        rules.write_text(f"host all guarded 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
        cluster.sql("CREATE USER guarded PASSWORD 'right-secret'; SELECT pg_reload_conf()")
        yield cluster


async def refusal(url, password=None):
    with pytest.raises(StoreError) as error:
        await Postgres.connect(url, password)
    assert "secret" not in str(error.value)
    return str(error.value)


async def test_a_failure_to_connect_names_its_cause_and_no_password(cluster):
    guarded = f"127.0.0.1:{cluster.port}/postgres"
    assert "password authentication failed" in await refusal(f"postgresql://guarded@{guarded}", "wrong-secret")
    assert "password authentication failed" in await refusal(f"postgresql://guarded:wrong-secret@{guarded}")
    assert "PGPASSWORD" in await refusal(f"postgresql://guarded@{guarded}")
    assert '"missing" does not exist' in await refusal(cluster.url("missing"))
    assert "Check that it is running" in await refusal(f"postgresql://a2a:secret@127.0.0.1:{free_port()}/a2a")
    for broken in (
        "127.0.0.1:secret/a2a",
        "[secret/a2a",
        f"a2a@{guarded}?sslnegotiation=secret",
        f"a2a@{guarded}?secret",
    ):
        assert "postgresql://USER@HOST" in await refusal(f"postgresql://{broken}")
    cluster.sql("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    assert "Create it with UTF8" in await refusal(cluster.url("latin"))


async def test_a_peer_whose_reads_all_hang_leaves_a_connection_for_the_others_and_the_lease(cluster):
    url = cluster.fresh_database()
    async with connected(url) as database:
        reader = database.reader
        async with database.transaction() as db:
            await db.one("SELECT pg_advisory_xact_lock(1)")
            hanging = "SELECT pg_advisory_xact_lock_shared(1)"
            reads = [asyncio.create_task(fairness.run("stuck", reader.one(hanging))) for _ in range(12)]
            await eventually(lambda: db.one("SELECT 1 FROM pg_locks WHERE NOT granted HAVING count(*) >= 3"))
            assert tuple(await fairness.run("other", reader.one("SELECT 1"))) == (1,)
            assert tuple(await reader.write_urgently("SELECT 2")) == (2,)
            assert not any(read.done() for read in reads)
        await asyncio.gather(*reads)


async def test_a_user_who_may_not_create_tables_is_told(cluster):
    cluster.sql("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    database = await Postgres.connect(f"postgresql://guarded@127.0.0.1:{cluster.port}/postgres", "right-secret")
    with pytest.raises(StoreError, match=r"permission denied.*which its user owns"):
        await migrate(database)
    await database.close()


async def test_a_new_connection_uses_the_password_of_the_moment(cluster):
    password = "wrong-secret"
    connection = ManagedConnection(
        Connector(f"postgresql://guarded@127.0.0.1:{cluster.port}/postgres", lambda: password)
    )
    with pytest.raises(Unavailable):
        await connection.open()
    password = "right-secret"
    await asyncio.sleep(RETRY_SECONDS + 0.01)
    assert await (await connection.open()).fetchval("SELECT current_user") == "guarded"
    connection.drop()


async def test_large_values_are_compressed_the_quick_way(cluster):
    async with connected(cluster.fresh_database()) as database, database.transaction() as db:
        await db.script("CREATE TABLE large (body BYTEA)")
        for _ in range(5):
            db.insert("large", "body", b"x" * (2 << 20))
        assert [row[0] for row in await db.all("SELECT pg_column_compression(body) FROM large")] == ["lz4"] * 5


async def test_maintenance_that_fails_is_logged_and_tried_again(cluster, monkeypatch, caplog):
    tries = []

    async def failing(connection, raw):
        tries.append(raw)
        await connection.wait(raw.execute("ANALYZE a_table_that_has_gone"))

    monkeypatch.setattr(signals, "maintain", failing)
    async with connected(cluster.url("postgres")):
        await eventually(lambda: len(tries) > 1)
    assert "a_table_that_has_gone" in caplog.text


async def test_commits_are_durable_whatever_the_server_says(cluster):
    async with connected(cluster.url("postgres")) as database, database.transaction() as db:
        assert (await database.reader.one("SHOW synchronous_commit"))[0] == "off"
        assert (await db.one("SHOW synchronous_commit"))[0] == "on"


async def test_signals_reach_the_others_after_a_commit_and_after_a_restart(cluster):
    async with connected(cluster.url("postgres")) as ours, connected(cluster.url("postgres")) as theirs:
        echoed, heard = [], []
        ours.listen(echoed.append)
        theirs.listen(heard.append)

        async def is_heard(word):
            try:
                async with ours.transaction() as db:
                    await db.notify([word])
            except Unavailable:
                return False
            return word in heard

        await eventually(lambda: is_heard("before"))
        many = [f"t{n:036}" for n in range(1000)]
        with pytest.raises(ZeroDivisionError):
            async with ours.transaction() as db:
                await db.notify(["undone"])
                raise ZeroDivisionError
        async with ours.transaction() as db:
            await db.notify(many)
        await eventually(lambda: many[-1] in heard)
        assert [word for word in heard if word != "before"] == many

        await asyncio.to_thread(cluster.stop)
        with pytest.raises(Unavailable):
            await ours.reader.one("SELECT 1")
        await asyncio.to_thread(cluster.start)
        await eventually(lambda: is_heard("after"))
        assert await ours.reader.one("SELECT 1")
        assert echoed == []


@pytest.mark.parametrize("condition", ["disk_full", "deadlock_detected", "read_only_sql_transaction"])
async def test_a_fault_of_the_server_is_passing(cluster, condition):
    async with connected(cluster.url("postgres")) as database:
        with pytest.raises(Unavailable):
            async with database.transaction() as db:
                await db.script(f"DO $$ BEGIN RAISE {condition}; END $$")
        async with database.transaction() as db:
            assert await db.one("SELECT 1")


async def test_a_caller_that_gives_up_costs_no_connection(cluster):
    readers = Readers(Connector(cluster.url("postgres"), None), 1, 5)
    backend = await readers.one("SELECT pg_backend_pid()")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(readers.one("SELECT pg_sleep(0.1)"), 0.01)
    assert await readers.one("SELECT pg_backend_pid()") == backend
    await readers.close()


async def hung_server_is_given_up(url):
    readers = Readers(Connector(url, None), 1, 1)
    [backend] = await readers.one("SELECT pg_backend_pid()")
    os.kill(backend, signal.SIGSTOP)
    try:
        results = await asyncio.gather(*(readers.one("SELECT 1") for _ in range(3)), return_exceptions=True)
        assert [type(result) for result in results] == [Unavailable] * 3
        assert await readers.one("SELECT 1")
    finally:
        os.kill(backend, signal.SIGCONT)
        await readers.close()


async def large_write_is_given_up(url, strike):
    connection = ManagedConnection(Connector(url, None))
    raw = await connection.open()
    statement, backend = await raw.prepare("SELECT CAST($1 AS bytea)"), raw.get_server_pid()
    os.kill(backend, signal.SIGSTOP)
    try:
        # More than the sockets hold, so that the write is left waiting for room.
        writing = asyncio.create_task(connection.wait(statement.executemany([(b"x" * (1 << 20),)] * 64), 1))
        await asyncio.sleep(0.5)
        strike(connection)
        assert (await asyncio.wait([writing], timeout=30))[0], "the write still waits"
        assert isinstance(writing.exception(), Unavailable)
    finally:
        os.kill(backend, signal.SIGCONT)


async def frozen_replica_loses_its_lock(url, lock, while_reading):
    holds, thaw = threading.Event(), threading.Event()

    async def freeze():
        async with connected(url) as database, database.transaction() as db:
            await db.one("SELECT pg_advisory_xact_lock(?), txid_current()", lock)
            large = "SELECT repeat('x', 1000000) FROM generate_series(1, ?)"
            await db.all(large, 0)
            if while_reading:
                asyncio.get_running_loop().call_soon(lambda: (holds.set(), thaw.wait()))
                await db.all(large, 200)
            holds.set()
            thaw.wait()

    try:
        async with connected(url) as database:

            async def is_free():
                return (await database.reader.one("SELECT pg_try_advisory_xact_lock(?)", lock))[0]

            assert await is_free()
            frozen = asyncio.create_task(asyncio.to_thread(asyncio.run, freeze()))
            await eventually(holds.is_set)
            assert not await is_free()
            await eventually(is_free, 15)
    finally:
        thaw.set()
    with pytest.raises(Unavailable):
        await frozen


async def test_neither_side_waits_long_for_the_other(cluster):
    url = cluster.url("postgres")
    async with asyncio.TaskGroup() as group:
        group.create_task(hung_server_is_given_up(url))
        group.create_task(large_write_is_given_up(url, strike=lambda connection: None))
        group.create_task(large_write_is_given_up(url, strike=ManagedConnection.drop))
        group.create_task(frozen_replica_loses_its_lock(url, 1, while_reading=False))
        group.create_task(frozen_replica_loses_its_lock(url, 2, while_reading=True))
