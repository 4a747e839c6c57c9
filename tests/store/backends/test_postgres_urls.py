"""The ways to a database: through PgBouncer, over TLS, and by the URLs that hosted databases print."""

import asyncio
import shutil

import pytest

from dsh_a2a.store.backends.postgres import Postgres
from dsh_a2a.store.backends.postgres.url import parse
from dsh_a2a.store.database import StoreError, Unavailable
from dsh_a2a.store.schema import migrate
from tests.cluster.support import replicas
from tests.store.support import connected
from tests.support.certificates import issue
from tests.support.postgres import Cluster, PgBouncer, shared_cluster
from tests.support.puppet import PUPPET, steps
from tests.support.server import answer, eventually, folded

IS_ENCRYPTED = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


@pytest.fixture(scope="module")
def cluster():
    """Its certificate is for 127.0.0.1, and not for localhost."""
    with Cluster() as cluster:
        issue(cluster.data)
        for name in ("cert.pem", "key.pem"):
            shutil.chown(cluster.data / name, cluster.data.stat().st_uid)
            (cluster.data / name).chmod(0o600)
        rules = cluster.data / "pg_hba.conf"
        rules.write_text(f"hostssl all test 127.0.0.1/32 cert\n{rules.read_text()}")
        cluster.sql("CREATE USER test")
        cluster.settings |= {"ssl": "on", "ssl_cert_file": "cert.pem", "ssl_key_file": "key.pem"}
        cluster.settings |= {"ssl_ca_file": "cert.pem"}
        cluster.stop()
        cluster.start()
        yield cluster


@pytest.fixture(autouse=True)
def no_authority_of_the_users_own(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def publicly_trusted(cluster, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(cluster.data / "cert.pem"))


async def refusal(url):
    with pytest.raises(StoreError) as error:
        await Postgres.connect(url, None)
    return str(error.value)


async def ask(url, sql):
    async with connected(url) as database:
        return (await database.reader.one(sql))[0]


@pytest.mark.parametrize(
    "query",
    [
        "sslmode=require&channel_binding=require",
        "sslmode=require&connect_timeout=15&options=-c%20work_mem%3D8MB",
        "sslmode=verify-full&sslrootcert=system",
        "sslmode=verify-full",
        "sslmode=require&supa=base-pooler.x&pgbouncer=true&schema=public",
        "ssl=true&channel_binding=prefer&gssencmode=disable&keepalives_idle=30&target_session_attrs=read-write",
    ],
)
async def test_a_hosted_databases_url_connects_over_tls(cluster, publicly_trusted, query):
    assert await ask(f"{cluster.url('postgres')}?{query}", IS_ENCRYPTED)


async def test_channel_binding_is_replaced_by_a_check_of_the_certificate_and_that_is_said(cluster, tmp_path, caplog):
    url, own = cluster.url("postgres"), f"sslrootcert={cluster.data}/cert.pem"
    assert await ask(f"{url}?sslmode=require", IS_ENCRYPTED)
    assert not caplog.records
    refused = await refusal(f"{url}?sslmode=require&channel_binding=require")
    assert "CERTIFICATE_VERIFY_FAILED" in refused and "channel_binding=require" in refused and "sslrootcert" in refused
    other_name = url.replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in await refusal(f"{other_name}?sslmode=require&channel_binding=require&{own}")
    assert await ask(f"{url}?channel_binding=require&{own}", IS_ENCRYPTED)
    assert "replaces with a full check of the server's certificate" in caplog.text


async def test_a_url_that_asks_for_tls_gets_no_less(cluster, publicly_trusted, tmp_path):
    url, plain = cluster.url("postgres"), shared_cluster().url("postgres")
    for query in ("ssl=true", "sslmode=prefer&channel_binding=require", "sslrootcert=system"):
        assert "rejected SSL upgrade" in await refusal(f"{plain}?{query}")
    for query in ("sslmode=verify-ca", "sslmode=require&sslrootcert=system"):
        assert "Hostname mismatch" in await refusal(f"{url.replace('127.0.0.1', 'localhost')}?{query}")
    # An authority of the operator's own is the only one, wherever it is named.
    issue(tmp_path)
    assert "CERTIFICATE_VERIFY_FAILED" in await refusal(
        f"{url}?channel_binding=require&sslrootcert={tmp_path}/cert.pem"
    )
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / "cert.pem").rename(tmp_path / ".postgresql/root.crt")
    assert "CERTIFICATE_VERIFY_FAILED" in await refusal(f"{url}?sslmode=verify-full")


async def test_a_client_certificate_signs_in_under_either_kind_of_authority(cluster, publicly_trusted):
    url, folder = cluster.url("postgres").replace("a2a@", "test@"), cluster.data
    assert "client certificate" in await refusal(f"{url}?sslrootcert=system")
    for authority in ("system", folder / "cert.pem"):
        query = f"sslmode=verify-full&sslrootcert={authority}&sslcert={folder}/cert.pem&sslkey={folder}/key.pem"
        assert await ask(f"{url}?{query}", "SELECT current_user") == "test"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("require_auth=scram-sha-256", "has require_auth, which dsh-a2a cannot apply"),
        ("gssencmode=require", "has gssencmode"),
        ("schema=secret", "has schema"),
        ("channel_binding=secret", "channel_binding must be one of"),
        ("sslmode=secret", "sslmode must be one of"),
        ("channel_binding=require&sslmode=disable", "Remove one of them"),
        ("connect_timeout=secret", "whole number of seconds"),
        ("sslrootcert=/secret", "The file that sslrootcert names"),
        ("sslrootcert=system&ssl_min_protocol_version=TLSv1.3", "must name the file of an authority"),
    ],
)
def test_what_cannot_be_done_as_asked_is_refused_by_name(query, expected):
    with pytest.raises(StoreError, match=expected) as error:
        parse(f"postgresql://a2a:secret@db/a2a?{query}")
    assert "secret" not in str(error.value)


async def test_connect_timeout_bounds_the_wait_for_a_silent_server():
    async with await asyncio.start_server(lambda *streams: held.append(streams), "127.0.0.1", 0) as silent:
        held, port = [], silent.sockets[0].getsockname()[1]
        assert "no answer within 1 s" in await refusal(f"postgresql://a2a@127.0.0.1:{port}/a2a?connect_timeout=1")
        held[0][1].close()
    assert parse("postgresql://db/a2a?connect_timeout=0").connect_seconds == 60


@pytest.mark.thorough
async def test_replicas_work_through_pgbouncer_in_session_mode_over_tls(cluster, tmp_path):
    with PgBouncer(cluster, tls=cluster.data) as pooler:
        url = f"{pooler.url(cluster.fresh_database())}?sslmode=verify-full&sslrootcert={cluster.data}/cert.pem"
        async with replicas(tmp_path, {"store": url, "agents": {"default": {"executor": PUPPET}}}, 2) as (one, two):
            task = await one.peer().start(steps(["hold", tmp_path / "gate"], ["count", 1, 3, 0]))
            frames = await two.peer().subscribe(task)
            (tmp_path / "gate").touch()
            assert folded(await frames.rest()) == answer(await one.peer().get(task)) == "1 2 3 "


async def test_settings_and_signals_hold_through_pgbouncer_and_after_it_restarts(cluster):
    with PgBouncer(cluster) as pooler:
        url = pooler.url(cluster.fresh_database())
        async with connected(url) as ours, connected(url) as theirs:
            await migrate(ours)
            heard = []
            theirs.listen(heard.append)

            async def is_heard(word):
                try:
                    async with ours.transaction() as db:
                        await db.script("SELECT 1")  # which has a longer time-out, for itself alone
                        assert (await db.one("SHOW statement_timeout"))[0] == "5s"
                        assert (await db.one("SHOW idle_in_transaction_session_timeout"))[0] == "3s"
                        await db.notify([word])
                except Unavailable:
                    return False
                return word in heard

            await eventually(lambda: is_heard("before"))
            pooler.stop()
            pooler.start()
            await eventually(lambda: is_heard("after"))
            assert (await ours.background.one("SHOW statement_timeout"))[0] == "30s"


@pytest.mark.thorough("statement")
@pytest.mark.parametrize(("mode", "round_robin"), [("transaction", 0), ("transaction", 1), ("statement", 0)])
async def test_a_pooler_that_shares_connections_is_refused_and_left_as_it_was(cluster, mode, round_robin):
    with PgBouncer(cluster, pool_mode=mode, server_round_robin=round_robin) as pooler:
        url = pooler.url("postgres")
        assert "pool_mode = session" in await refusal(url)
        # Again, once the pool has several connections to choose from.
        await asyncio.gather(*(asyncio.to_thread(cluster.sql, "SELECT pg_sleep(0.1)", url) for _ in range(2)))
        assert "pool_mode = session" in await refusal(url)
        left = "SELECT current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements)"
        assert {cluster.sql(left, url) for _ in range(2)} == {"on|0"}


@pytest.mark.thorough
async def test_a_pool_with_no_room_is_named_as_the_likely_cause(cluster):
    with PgBouncer(cluster, default_pool_size=1) as pooler:
        assert "room for 9 connections" in await refusal(f"{pooler.url('postgres')}?connect_timeout=1")
