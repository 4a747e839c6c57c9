"""The operator's queries on a large store, against a plain model of the same rows."""

import random
import sqlite3
from contextlib import closing

import pytest

from dsh_a2a.protocol import codec
from dsh_a2a.store import admin_queries
from dsh_a2a.store.accounts import STATES, Counters
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.schema import migrate

ACCOUNT_IDS = [(agent, peer) for agent in ("a", "b") for peer in ("x", "y", "z")]
HEAD = b'{"id":"t","status":{}}'


class CountingReader(sqlite3.Connection):
    """Counts the instructions that SQLite runs. A row that is only looked at takes three."""

    steps = 0

    def _step(self):
        self.steps += 1

    async def all(self, sql, *values):
        self.set_progress_handler(self._step, 1)
        return self.execute(sql, values).fetchall()


def counters(rows, account):
    states = [state for _, owner, _, state, _ in rows if owner == account]
    return codec.encode(Counters([states.count(number) for number in range(len(STATES))]))


@pytest.fixture(scope="module")
async def filled(tmp_path_factory):
    database = Sqlite(path := tmp_path_factory.mktemp("views") / "store.sqlite3")
    await migrate(database)
    chance = random.Random(1)
    rows = [
        (n, chance.randrange(6), f"c{chance.randrange(50)}", chance.choice([3, 3, 3, 4, 5, 6]), chance.randrange(2000))
        for n in range(1, 20_001)
    ]
    with (raw := sqlite3.connect(path)):
        raw.executemany(
            "INSERT INTO accounts (n, agent, peer, figures) VALUES (?, ?, ?, ?)",
            [(n, *account_id, counters(rows, n)) for n, account_id in enumerate(ACCOUNT_IDS)],
        )
        raw.executemany(
            "INSERT INTO tasks (n, id, account, context, state, updated, created, seq, turn, origin, head) "
            "VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?5 - ?1 % 100, 0, 0, '{}', ?6)",
            [(*row, HEAD) for row in rows],
        )
    raw.close()
    yield database.background, rows
    await database.close()


async def test_pages_hold_each_matching_task_once_and_in_order(filled):
    db, rows = filled
    chance = random.Random(2)
    for _ in range(25):
        scope = admin_queries.Scope(
            chance.choice(["", "a"]), chance.choice(["", "y"]), since := chance.randrange(2000), since + 30
        )
        wanted = admin_queries.TaskFilter(
            scope, chance.sample(STATES[1:], chance.choice([0, 3])), chance.choice(["", "c7"])
        )
        expected = [
            (updated, n)
            for n, account, context, state, updated in rows
            if scope.since <= updated <= scope.until
            and scope.agent in ("", ACCOUNT_IDS[account][0])
            and scope.peer in ("", ACCOUNT_IDS[account][1])
            and wanted.context_id in ("", context)
            and STATES[state] in (wanted.states or STATES)
        ]
        found = []
        while page := await admin_queries.tasks(db, wanted, found[-1] if found else None, 37):
            found += [(row.updated, row.n) for row in page]
        assert found == sorted(expected, reverse=True) and await admin_queries.count_tasks(db, wanted) == len(expected)


@pytest.mark.parametrize(("peer", "states"), [("", ()), ("y", ()), ("", (4, 6, 4)), ("y", (1, 5))])
async def test_the_newest_page_and_the_total_read_a_small_part_of_the_store(filled, peer, states):
    _, rows = filled
    wanted = admin_queries.TaskFilter(admin_queries.Scope(peer=peer), [STATES[state] for state in states])
    expected = [
        (updated, n)
        for n, account, _, state, updated in rows
        if peer in ("", ACCOUNT_IDS[account][1]) and state in (states or range(len(STATES)))
    ]
    [(*_, path)] = await filled[0].all("PRAGMA database_list")
    with closing(CountingReader(path)) as db:
        page = await admin_queries.tasks(db, wanted, None, 10)
        assert [(row.updated, row.n) for row in page] == sorted(expected, reverse=True)[:10]
        assert await admin_queries.count_tasks(db, wanted) == len(expected)
        assert db.steps < len(expected) * 2
