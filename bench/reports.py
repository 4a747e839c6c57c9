"""The overview and the lists of tasks and contexts, on both databases, from stores of two sizes.

SQL fills the two tables that they read: the tasks of 50 peers, spread evenly over 100 days, each in its own context.
The server then counts them, as it would after an upgrade.
"""

import asyncio
import math
import time
from contextlib import nullcontext
from functools import partial

from msgspec.json import decode

from dsh_a2a.store.backends import read_only
from dsh_a2a.store.schema import migrate
from tests.store.support import connected
from tests.support.server import ADMIN_TOKEN, peers

from . import load, servers
from .bulk import DAY_MS
from .features import FACTOR, WALL
from .results import Growth
from .wire import connections, require

TASKS = 10_000
PEERS = 50
DAYS = 100

_HEAD = '{"id": "task", "status": {"state": "TASK_STATE_COMPLETED"}}'  # only its metadata is read


async def _fill(place, count, now):
    """Task `i` ended `i` steps ago. One in twenty failed, and they took from 1 to 100 seconds."""
    step = DAYS * DAY_MS // count
    numbers = f"WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < {count})"
    ended = f"{now} - CAST(i AS bigint) * {step}"
    async with connected(place) as database:
        await migrate(database)
        async with database.transaction() as db:
            for n in range(1, PEERS + 1):
                db.insert("accounts", "n, agent, peer, figures", n, "default", f"peer{n}", b"{}")
            await db.script(
                f"""{numbers} INSERT INTO tasks (id, account, context, state, updated, created, seq, turn, origin, head)
                SELECT 'task-' || i, 1 + i % {PEERS}, 'context-' || i, CASE WHEN i % 19 = 0 THEN 4 ELSE 3 END,
                    {ended}, {ended} - 1000 - i % 997 * (i % 101), 0, 1, '{{}}', '{_HEAD}' FROM numbers;
                INSERT INTO contexts (account, id, owner, turns, tasks, updated)
                SELECT account, context, 0, 1, 1, created FROM tasks;
                {"ANALYZE;" if database.shared else ""}
                """
            )
    return step


async def _until_counted(place, last_ended):
    async with read_only.reading(place, None) as db:
        while not await db.one("SELECT 1 FROM outcomes_progress WHERE ended_before > ?", last_ended):
            await asyncio.sleep(0.2)


async def _costs(count, url):
    async def ask(path):
        asked = time.time() * 1000
        reply = decode(await connection.fetch(path))
        if hours := path.partition("hours=")[2]:
            moments = asked - 1, time.time() * 1000
            most, least = (math.floor((now - at + int(hours) * DAY_MS / 24) / step) for at in moments)
            if "peer=" in path:
                most, least = most // PEERS, least // PEERS  # the first peer has every fiftieth
            require(least <= reply["total"]["tasks"] <= most, f"{most} tasks", reply["total"])
        else:
            times = [row["updated"] for row in reply[path.removeprefix("/api/").partition("?")[0]]]
            require(len(times) == 50 and times == sorted(times, reverse=True), "50 rows, newest first", times)

    config = {"peers": peers(*(f"peer{n}" for n in range(1, PEERS + 1)))} | ({"store": url} if url else {})
    async with servers.ours({"executor": "echo"}, config) as target:
        server, now = target.server, int(time.time() * 1000) - 60_000
        await server.stop()
        step = await _fill(place := url or server.home / "store.sqlite3", count, now)
        await server.start()
        await _until_counted(place, now - step)
        paths = ["tasks", "contexts", "contexts?peer=peer1", "overview?hours=24", "overview?hours=2160"]
        async with connections(server.addresses["adminUrl"], 1, ADMIN_TOKEN) as [connection]:
            return {
                path: await load.median_ms(partial(ask, f"/api/{path}"), 15)
                for path in (*paths, "overview?peer=peer1&hours=2160")
            }


async def growth():
    found = []
    for name, database in (("SQLite", nullcontext), ("PostgreSQL", servers.postgres)):
        costs = []
        for count in (TASKS, TASKS * FACTOR):
            with database() as url:
                costs.append(await _costs(count, url))
        small, large = costs
        found += [
            Growth(f"`GET /api/{path}` on {name}", WALL, "tasks", TASKS, TASKS * FACTOR, small[path], large[path])
            for path in small
        ]
    return found
