"""The audit trail's bounds, counts and filters."""

from itertools import product

from dsh_a2a.protocol import codec
from dsh_a2a.store import audit
from tests.store.support import first_release, insert, joined

OPERATOR = "-operator-"
GRANT = {"path": ["agents", "b", "trustedPeers"], "from": ["y", "z"], "to": ["z", "x"]}
# Each with its kind, its peers and its agents.
ENTRIES = [
    (("x", "refused", {"reason": "RATE_LIMITED", "agent": "a"}), "refusal", "x", "a"),
    (("", "refused", {"reason": "UNAUTHENTICATED", "agent": "b"}), "refusal", "", "b"),
    (("y", "refused", {"reason": "BUDGET_EXCEEDED", "agent": "a"}), "budget", "y", "a"),
    ((OPERATOR, "task.deny", {"agent": "a", "peer": "x"}), "approval", "x", "a"),
    ((OPERATOR, "context.close", {"agent": "b", "peer": "y"}), "task", "y", "b"),
    ((OPERATOR, "peer.add", {"name": "x", "agents": ["a", "b"]}), "change", "x", "ab"),
    ((OPERATOR, "agent.edit", {"name": "a", "settings": {"trustedPeers": ["y"]}}), "change", "y", "a"),
    ((OPERATOR, "agent.edit", {"name": "b", "changes": [GRANT]}), "change", "xy", "b"),
    ((OPERATOR, "remote.remove", {"name": "x"}), "change", "", ""),
    ((OPERATOR, "key.rotate", {"revoke": True}), "change", "", ""),
]


async def stored_earlier(place, entries):
    async with first_release(place) as old:
        rows = [(each.at, each.actor, each.action, codec.encode(each.detail)) for each in entries]
        await insert(old, "audit", "at, actor, action, detail", rows)


async def entries(store, **wanted):
    found = []
    while page := await audit.page(
        store.database.background, audit.Filter(**wanted), (found[-1][1].at, found[-1][0]) if found else None, 3
    ):
        found += page
    return [entry for _, entry in reversed(found)]


async def test_filters_find_the_entries_of_the_first_release_as_they_do_new_ones(place):
    rows = [(audit.Entry(at // 2, *entry), *about) for at, (entry, *about) in enumerate(ENTRIES * 2)]
    await stored_earlier(place, [row[0] for row in rows[: len(ENTRIES)]])
    async with joined(place) as store:
        await store.write_global(audit.add, [row[0] for row in rows[len(ENTRIES) :]])
        await audit.tag_earlier_entries(store)
        for kind, peer, agent in product({"", *(row[1] for row in rows)}, ("", *"xyz"), ("", *"ab")):
            assert await entries(store, kind=kind, peer=peer, agent=agent) == [
                entry for entry, own, peers, agents in rows if kind in ("", own) and peer in peers and agent in agents
            ]
        assert await audit.names(store.reader, "peer") == {OPERATOR, "x", "y"}
        await store.write_global(audit.delete_old, 99)
        assert not await store.reader.all("SELECT * FROM audit_tags")


async def test_a_flood_of_refusals_pushes_out_only_its_own_and_nothing_from_before_the_upgrade(place, monkeypatch):
    monkeypatch.setattr(audit, "MAX_REFUSALS", 3)
    await stored_earlier(place, [audit.Entry(at, "", "refused", {}) for at in range(5)])
    async with joined(place) as store:
        await audit.tag_earlier_entries(store)
        await store.write_global(audit.add, [audit.Entry(at, OPERATOR, "peer.add", {}) for at in range(5, 10)])
        for actors in ({10: "", 11: "bob", 12: ""}, {13: "", 14: "", 15: "", 16: ""}, {17: ""}):
            refusals = [audit.Refusal(audit.Entry(*each, "refused", {})) for each in actors.items()]
            await store.write_global(audit.save_refusals, refusals)
        assert [entry.at for entry in await entries(store)] == [*range(10), 11, 15, 16, 17]
        assert not await store.reader.all("SELECT * FROM audit_tags WHERE entry NOT IN (SELECT n FROM audit)")


async def test_a_refusal_counts_once_whether_or_not_its_first_commit_was_stored(store):
    stored, lost = (audit.Refusal(audit.Entry(1, "x", "refused", {"agent": each, "count": 1})) for each in "ab")
    await store.write_global(audit.save_refusals, [stored])
    stored.repeats, lost.repeats, lost.n = 4, 2, stored.n  # a number that a rolled-back commit had been given
    for _ in range(2):
        await store.write_global(audit.save_refusals, [stored, lost])
    assert [entry.detail["count"] for entry in await entries(store)] == [5, 3]
