"""What a crash leaves of a deletion."""

from dsh_a2a.protocol.lifecycle import FAILED
from dsh_a2a.store import events, retention
from dsh_a2a.store.backends import read_only
from dsh_a2a.store.backends.postgres.transfer import copy_store
from tests.store.support import ALICE, admit, joined
from tests.support.server import Server, eventually


async def test_files_and_sessions_go_after_a_crash_that_followed_the_deletion_of_their_rows(tmp_path, on_store):
    """For PostgreSQL the store is copied there after the crash."""
    server = Server(tmp_path, on_store({"agents": {"default": {"executor": "echo"}}}))
    source = server.home / "store.sqlite3"
    async with joined(source) as store:
        record = (await admit(store)).record
        await store.write(ALICE, events.move, record, FAILED)
        await store.write_global(lambda batch: batch.db.run("UPDATE contexts SET memory = ?", b'{"session":"gone"}'))
        assert await store.write(ALICE, retention.delete_tasks, 2**62) == 1
        assert await store.write(ALICE, retention.delete_contexts, False) == 1
    sessions = server.home / "runtimes/default/alice/sessions/project"
    doomed, kept = [server.home / "artifacts" / record.id, sessions / "gone"], sessions / "kept"
    for folder in (*doomed, kept):
        folder.mkdir(parents=True)
        (folder / "file").touch()
    if url := server.config.get("store"):
        assert (await copy_store(source, url, None))["deletions"] == 2

    async with server:
        await eventually(lambda: not any(folder.exists() for folder in doomed))
        async with read_only.reading(url or source, None) as db:

            async def nothing_is_owed():
                return not await db.all("SELECT 1 FROM deletions")

            await eventually(nothing_is_owed)
    assert (kept / "file").exists()
