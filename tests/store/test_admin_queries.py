"""The operator's queries on a large store, against a plain model of the same rows."""

import random
import sqlite3

import pytest

from dsh_a2a.store import admin_queries
from dsh_a2a.store.accounts import STATES
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.schema import migrate

ACCOUNT_IDS = [(agent, peer) for agent in ("a", "b") for peer in ("x", "y", "z")]
HEAD = b'{"id":"t","status":{}}'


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
            "INSERT INTO accounts (n, agent, peer, figures) VALUES (?, ?, ?, '{}')",
            [(n, *account_id) for n, account_id in enumerate(ACCOUNT_IDS)],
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
