"""Searching tasks, against a plain model of the same rows."""

import asyncio
import random

import pytest

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import FAILED
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.protocol.types import Message, Part, Role
from dsh_a2a.store import admin_queries, events, retention, stored_bytes
from dsh_a2a.store.accounts import STATES
from dsh_a2a.store.admin_queries import LATEST, Scope, TaskFilter
from dsh_a2a.store.search import index, query, words
from tests.store.support import ACCOUNT_IDS, ALICE, add_accounts, admit, first_release, insert, is_within, joined

WORDS = ["deploy", "Deployment", "login", "ci", "city", "482", "4821", "数据库", "库存", "修复登录"]
# What each search finds, by the words that a text was made of.
SEARCHES = {
    "DEPLOY": [{"deploy", "Deployment"}],
    "ci, 482": [{"ci"}, {"482"}],
    "库": [{"数据库", "库存"}],
    "登录 log": [{"修复登录"}, {"login"}],
    "数据库存": [set()],
}


def history(*parts, role=Role.USER):
    return codec.encode(Message("m", role, list(parts)))


async def index_up_to(store, ended_before):
    while update := await index.next_update(store.database.background, ended_before):
        await asyncio.gather(*(index.add(store, update) for _ in range(2)))  # as two replicas would


async def found(store, text, wanted=None, limit=7):
    rows, page = [], query.Found([], None)
    wanted = wanted or TaskFilter(Scope())
    while (page := await query.page(store.database.background, words.Search(text), wanted, page.next, limit)).next:
        rows += page.rows
    return [row.id for row in rows + page.rows]


@pytest.mark.parametrize(
    ("text", "finding", "missing"),
    [
        ("Fix src/parse_config.py", ["PARSE config", "fix src/pars", "config.py"], ["arse", "fi", "fix tests"]),
        ("请修复PR482的登录页面", ["登录", "面", "pr482", "修复 页面", "ＰＲ４８２"], ["录登", "482", "修复页面"]),
        ("Größe ändern, データベース", ["GRÖSSE", "änd", "ベース"], ["ndern"]),
        ("नमस्ते दुनिया। كَتَبَ", ["दुनिया", "नमस्", "كَتَبَ"], ["दान", "यदि", "بَ"]),
        ("100% of (a|b)* 'x'", ["100%", "(a|b)*", "'x' --"], ["10", "%", "' OR 1=1"]),
        ("x" * 30 + "a", ["x" * 30, "x" * 30 + "a"], ["x" * 30 + "b"]),
    ],
)
def test_what_a_search_finds_the_index_names_too(text, finding, missing):
    held = words.of_text(text)
    for search in map(words.Search, finding):
        assert search.matches("id", text)
        assert all(any(low <= word <= high for low, high in term for word in held) for term in search.terms)
    assert not [each for each in map(words.Search, missing) if each.terms and each.matches("id", text)]


async def test_pages_hold_each_match_once_however_far_the_index_has_come(place, monkeypatch):
    """The tasks are in a store of the first release."""
    monkeypatch.setattr(index, "BLOCK", 16)
    monkeypatch.setattr(query, "BLOCK", 16)
    monkeypatch.setattr(query, "_READ_AT_ONCE", 25)
    chance = random.Random(1)
    tasks = [
        (
            chance.randrange(1, 40),
            n,
            new_id(),
            chance.randint(1, 3),
            chance.choice([3, 3, 4, 6]),
            chance.sample(WORDS, 4),
        )
        for n in range(1, 121)
    ]
    async with first_release(place) as old:
        await add_accounts(old)
        columns = "updated, n, id, account, state, context, created, seq, turn, origin, head"
        rows = [(*task[:5], f"c{task[1] % 2}", 0, 0, 0, b"{}", b'{"id":"t","status":{}}') for task in tasks]
        await insert(old, "tasks", columns, rows)
        rows = [(task[1], b"", history(Part(" ".join(task[5])))) for task in tasks]
        await insert(old, "histories", "task, receipts, messages", rows)

    async def check():
        for text, needed in SEARCHES.items():
            scope = Scope(*chance.choice([("", ""), ("a", ""), ("", "x")]), *chance.choice([(0, LATEST), (9, 30)]))
            states, context = chance.choice([[], [], [3], [4, 6], [6]]), chance.choice(["", "", "", "c1"])
            assert await found(store, text, TaskFilter(scope, [STATES[each] for each in states], context)) == [
                task_id
                for updated, n, task_id, account, state, said in sorted(tasks, reverse=True)
                if all(each.intersection(said) for each in needed) and is_within(account, scope.agent, scope.peer)
                if scope.since <= updated <= scope.until and state in (states or [state])
                if context in ("", f"c{n % 2}")
            ]
        for _, _, task_id, *_ in chance.sample(tasks, 2):
            assert await found(store, task_id[-8:]) == await found(store, f" {task_id.upper()} ") == [task_id]

    async with joined(place) as store:
        for ended_before in (0, 20, 99):
            await index_up_to(store, ended_before)
            await check()
        monkeypatch.setattr(query, "SECONDS", -1)  # every walk gives up at once
        await check()

        # What has been indexed is not read again.
        await store.write_global(
            lambda batch: batch.db.run(
                "UPDATE histories SET messages = ? WHERE task IN (SELECT task FROM search_tasks)", b"{}"
            )
        )
        await store.write(ACCOUNT_IDS[1], retention.delete_tasks, 25)
        tasks = [task for task in tasks if task[3] != 1 or task[0] > 25 or task[4] == 6]
        await check()
        await index.remove_deleted(store)
        await check()
        for account_id in ACCOUNT_IDS.values():
            await store.write(account_id, retention.delete_tasks, LATEST)
        await index.remove_deleted(store)
        assert not await store.reader.all("SELECT task FROM search_tasks UNION SELECT block FROM search_words")


async def test_a_task_that_is_deleted_while_it_is_being_indexed_stays_out(store):
    await store.write(ALICE, events.move, (await admit(store)).record, FAILED)
    update = await index.next_update(store.database.background, LATEST)
    assert "hello" in update.bitmaps
    await store.write(ALICE, retention.delete_tasks, LATEST)
    await store.write_global(index.apply, update)
    assert not await store.reader.all("SELECT task FROM search_tasks UNION SELECT block FROM search_words")


async def test_what_was_asked_is_all_that_the_peer_sent_but_the_middle_of_a_long_text(store):
    record = (await admit(store)).record
    lines = [
        history(Part(raw=b"x" * 100_000, filename="shot.png"), Part("What is\0 this?"), Part(data={"订单": 7})),
        history(Part("Which part?"), role=Role.AGENT),
        history(Part("a " * 2000 + "middle " + "z " * 2000 + "why")),
    ]
    await store.write_global(lambda batch: batch.db.run("UPDATE histories SET messages = ?", b"\n".join(lines)))
    asked = (await admin_queries.task(store.reader, record.id)).asked
    assert asked.startswith('What is\0 this?\nshot.png\n{"订单":7}\na a') and " … " in asked and asked.endswith("z why")
    await store.write(ALICE, events.move, record, FAILED)
    await index_up_to(store, LATEST)
    assert await found(store, "shot 订单 why") == [record.id]
    assert await found(store, "which") == await found(store, "middle") == []


async def test_the_room_that_rare_words_take_counts_once_against_their_peers_quota(store):
    rare = "".join(map(chr, range(0x4E00, 0x4E00 + 1000)))
    for account_id, text in ((ALICE, rare), (ACCOUNT_IDS[1], rare), (ACCOUNT_IDS[2], "a few plain words")):
        await store.write(account_id, events.move, (await admit(store, account_id, text=text)).record, FAILED)
    before = await stored_bytes.by_account(store.reader)
    await index_up_to(store, LATEST)
    after = await stored_bytes.by_account(store.reader)
    assert 100_000 < after.pop(ALICE) - before.pop(ALICE) < 110_000 and after == before
    await store.write(ALICE, retention.delete_tasks, LATEST)
    assert (await stored_bytes.by_account(store.reader))[ALICE] == 0
