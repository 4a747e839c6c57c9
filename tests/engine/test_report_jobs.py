"""The background jobs behind the operator's reports, in a running server."""

from dsh_a2a.protocol.lifecycle import FAILED
from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import audit, events, replicas
from dsh_a2a.store.backends import read_only
from tests.store.support import ALICE, admit, joined
from tests.support.server import ADMIN_TOKEN, Server, eventually
from tests.support.timings import QUICK_SETTLING


async def test_ended_tasks_are_counted_and_indexed_and_retention_takes_only_what_is_old(tmp_path, on_store):
    config = on_store({"agents": {"default": {"executor": "echo"}}, "auditRetentionDays": 7})
    server = Server(tmp_path, config, timings={"dsh_a2a.engine.report_jobs.LAG_MS": 0} | QUICK_SETTLING)
    async with joined(place := config.get("store") or server.home / "store.sqlite3") as store:
        await store.write(ALICE, events.move, (await admit(store)).record, FAILED)
        entries = [audit.Entry(now_ms() - days * DAY_MS, "alice", str(days), {}) for days in [8] * 600 + [6]]
        await store.write_global(audit.add, entries)
        await store.write_global(replicas.leave, store.epoch)

    async def get(path):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        return await (await server.http.get(f"{server.addresses['adminUrl']}/api/{path}", headers=headers)).json()

    async def only_the_young_entry_is_left():
        return [entry["action"] for entry in (await get("audit"))["entries"]] == ["6"]

    async with server, read_only.reading(place, None) as db:
        await eventually(lambda: db.one("SELECT 1 FROM outcomes"))
        assert (await get("overview"))["total"]["failed"] == 1
        await eventually(only_the_young_entry_is_left)
        await eventually(lambda: db.one("SELECT 1 FROM search_words WHERE word = 'hello'"))
        server.configure(server.config | {"retentionDays": 1e-6})
        await eventually(lambda: db.one("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM search_words)"))
        assert (await get("overview"))["total"]["failed"] == 1
