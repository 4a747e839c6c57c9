"""The disk quota as far as the engine stores things: messages, output and delivered files."""

import pytest

from dsh_a2a.engine.disk.quota import default_quota
from dsh_a2a.store import stored_bytes
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.backends import read_only
from tests.support.puppet import PUPPET, steps
from tests.support.server import Refused, Server, eventually, reason, state

MB = 10**6
ALICE = AccountId("default", "alice")


def padded(size, *script):
    return [{"text": steps(*script)}, {"data": ["x" * size]}]


@pytest.mark.parametrize(("volume", "quota"), [(1, 2), (40, 10), (100, 20), (200, 20), (4000, 400)])
def test_the_default_follows_the_size_of_the_volume(volume, quota):
    assert default_quota(volume * 10**9) == quota * 10**9


async def test_all_that_a_peer_stores_counts_and_a_full_one_keeps_small_tasks(tmp_path, on_store):
    isolation = {"maxDiskBytes": 10 * MB}
    config = on_store({"agents": {"default": {"executor": PUPPET, "isolation": isolation}}})
    (file := tmp_path / "file").write_bytes(bytes(4 * MB))
    server = Server(tmp_path, config)

    async def figure():
        async with read_only.reading(config.get("store") or server.home / "store.sqlite3", None) as db:
            return (await stored_bytes.by_account(db))[ALICE]

    async with server:
        alice, bob = server.peer(), server.peer("bob")
        first = await alice.send(padded(MB, ["flood", MB // 10, 10], ["ask", "More?"]))
        first = await alice.send(padded(MB, ["file", "f", file]), taskId=first["id"])
        assert (state(first), reason(first)) == ("COMPLETED", "")
        assert 7 * MB < await figure() < 7.01 * MB

        with pytest.raises(Refused, match=r"You use 7\.0 MB of your disk quota of 10\.0 MB") as refused:
            await alice.send(padded(3 * MB))
        assert (refused.value.status, refused.value.reason) == (429, "QUOTA_EXCEEDED")
        failed = await alice.send(steps(["file", "f", file]))
        assert state(failed) == "FAILED" and "The file 'f' does not fit" in reason(failed)
        assert sum(path.stat().st_size for path in server.home.glob("artifacts/*/*")) == 4 * MB
        failed = await alice.send(steps(["flood", MB // 10, 100]))
        assert state(failed) == "FAILED" and "output does not fit" in reason(failed)
        assert await figure() < 10.3 * MB

        # Already over a quota that is new, it loses nothing. The files of an older release are counted at the start.
        (server.home / "artifacts" / first["id"] / "uncounted").write_bytes(bytes(5 * MB))
        before, isolation["maxDiskBytes"] = await figure(), MB
        server.configure()
        await server.restart()

        async def grew_by(size):
            return await figure() == before + size

        await eventually(lambda: grew_by(5 * MB))
        assert await alice.get(first) == first
        small = await alice.send(steps(["say", "hello"]))
        assert state(small) == "COMPLETED" and "ask the operator to delete your old tasks" in reason(small)
        with pytest.raises(Refused, match="Small messages are taken again in") as refused:
            for _ in range(80):
                await alice.send(padded(60_000))
        assert 0 < int(refused.value.headers["Retry-After"]) <= 3600
        assert state(await bob.send(padded(MB // 2))) == "COMPLETED"

        async def delete(peer, until):
            return await server.cli("task", "delete", "--agent", "default", "--peer", peer, "--until", until)

        assert "stored nothing" in (await delete("alicia", "0s"))[2]
        assert await delete("alice", "1h") == (0, "Tasks deleted: 0.\n", "")
        stored = (await alice.list())["totalSize"]
        assert await delete("alice", "0s") == (0, f"Tasks deleted: {stored}.\n", "")
        assert await figure() == 0 and not list(server.home.glob("artifacts/*/*"))
        assert (await bob.list())["totalSize"] == 1
        assert reason(await alice.send(padded(MB // 2))) == ""
