"""What each page of the panel asks for, on both databases, from stores of two sizes.

SQL fills the tables as an earlier release would have left them. The server then counts, indexes and tags their rows, as
it does after an upgrade. The two sizes take turns, so that a change in the machine's speed falls on both.
"""

import asyncio
import itertools
import math
import random
import statistics
import time
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from urllib.parse import quote

from msgspec.json import decode, encode

from dsh_a2a.store import progress
from dsh_a2a.store.accounts import Counters
from dsh_a2a.store.backends import read_only
from dsh_a2a.store.schema import migrate
from tests.store.support import connected
from tests.support.postgres import program
from tests.support.server import ADMIN_TOKEN, Server, peers

from . import calls, servers
from .bulk import DAY_MS
from .features import FACTOR
from .results import Figure, Growth
from .wire import connections, require

TASKS = 10_000
PEERS = 50
DAYS = 100
ROUNDS = 41
DATABASES = {"SQLite": nullcontext, "PostgreSQL": servers.postgres}

_HEAD = '{"id": "task", "status": {"state": "TASK_STATE_COMPLETED"}}'
_ID = "01a2e261-b668-7b8e-8d95-0000"  # and eight digits
_OLD = 5000  # the task whose id and ticket are searched for, counted from the oldest
_SENTENCES = 997


def _sentences():
    """One in five is Chinese, and each is to review, to deploy or to explain."""
    chance = random.Random(1)
    words = ["".join(chance.choices("bcdfghklmnprstvaeiou", k=chance.randint(3, 9))) for _ in range(300)]
    terms = ["数据库", "登录", "页面", "超时", "权限", "日志", "测试", "接口", "配置", "缓存"]
    for n in range(_SENTENCES):
        if n % 5:
            yield f"Please {('review', 'deploy', 'explain')[n % 3]} the {' '.join(chance.sample(words, 8))}"
        else:
            yield f"请修复{'和'.join(chance.sample(terms, 3))}的问题"


async def _fill(place, count, now):
    """Task `i` ended `count - i` steps ago. One in nineteen failed, and they took from 1 to 100 seconds."""
    numbers = f"WITH RECURSIVE numbers (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < {count})"
    ended = f"{now} - CAST({count + 1} - i AS bigint) * {DAYS * DAY_MS // count}"
    async with connected(place) as database:
        await migrate(database)
        blob = database.types["blob"]
        async with database.transaction() as db:
            await db.script("CREATE TEMP TABLE sentences (n INTEGER PRIMARY KEY, words TEXT);")
            for row in enumerate(_sentences()):
                db.insert("sentences", "n, words", *row)
            for n in range(1, PEERS + 1):
                counters, failed = Counters(), sum(i % 19 == 0 for i in range(n - 1 or PEERS, count + 1, PEERS))
                counters.tasks[3:5] = count // PEERS - failed, failed
                db.insert("accounts", "n, agent, peer, figures", n, "default", f"peer{n}", encode(counters))
            for n, age in itertools.product(range(1, PEERS + 1), range(DAYS)):
                tokens = 1000 * count // (PEERS * DAYS)
                await db.run(
                    "INSERT INTO usage VALUES (?, 'default', ?, 'm', 0, ?, ?, 0, 0, 0, 0)",
                    *(now // DAY_MS - age, f"peer{n}", tokens, tokens),
                )
            for statement in (
                f"""{numbers} INSERT INTO tasks (id, account, context, state, updated, created, seq, turn, origin, head)
                SELECT '{_ID}' || (10000000 + CAST(i AS bigint) * 7919 % 9999991), 1 + i % {PEERS}, 'context-' || i,
                    CASE WHEN i % 19 = 0 THEN 4 ELSE 3 END, {ended}, {ended} - 1000 - i % 997 * (i % 101), 0, 1,
                    CAST('{{}}' AS {blob}), CAST('{_HEAD}' AS {blob}) FROM numbers""",
                f"""INSERT INTO histories SELECT t.n, CAST('' AS {blob}), CAST('{{"messageId":"m","role":"ROLE_USER",'
                    || '"parts":[{{"text":"' || words || ' (ticket ' || t.n || ')"}}]}}' AS {blob})
                FROM tasks t JOIN sentences s ON s.n = t.n % {_SENTENCES} ORDER BY t.n""",
                """INSERT INTO contexts (account, id, owner, turns, tasks, updated)
                SELECT account, context, 0, 1, 1, created FROM tasks""",
                f"""INSERT INTO webhooks (task, id, account, head, delivered, abandoned, config)
                SELECT n, 'hook', account, 1, 1, CASE WHEN n % {count // 100} = 0 THEN 1 ELSE 0 END,
                    CAST('{{"url":"http://127.0.0.1/"}}' AS {blob}) FROM tasks WHERE n % 10 = 0""",
                f"""INSERT INTO audit (at, actor, action, detail) SELECT updated, 'peer' || (1 + n / 10 % 10),
                    'refused', CAST('{{"reason":"RATE_LIMITED","agent":"default","source":"","count":1}}' AS {blob})
                FROM tasks WHERE n % 10 = 0 ORDER BY n""",
            ):
                await db.script(f"{statement};")


async def build(folder, count, url, now):
    """Gives a server that is stopped, and has caught up with its store."""
    config = {"agents": {"default": {"executor": "echo"}}, "peers": peers(*(f"peer{n + 1}" for n in range(PEERS)))}
    server = Server(folder, config | ({"store": url} if url else {}), forked=False)
    await _fill(url or server.home / "store.sqlite3", count, now)
    await _catch_up(server, url, count, now)
    return server


async def _catch_up(server, url, count, now):
    if url:
        await _analyze(url)
    last = now - DAYS * DAY_MS // count
    async with server, read_only.reading(url or server.home / "store.sqlite3", None) as db:
        caught_up = f"""SELECT 1 WHERE (SELECT count(*) FROM progress WHERE updated >= {last}) = 2
            AND NOT EXISTS (SELECT 1 FROM audit WHERE tagged = 0)"""
        while not await db.one(caught_up):
            await asyncio.sleep(1)
        await server.stop()
    if url:
        await _analyze(url)


async def _analyze(url):
    """As autovacuum would have done, long before a store was this large."""
    process = await asyncio.create_subprocess_exec(program("psql"), "-Xqc", "VACUUM ANALYZE", url)
    require(await process.wait() == 0, "a vacuumed store", url)


def _requests(count, now):
    """By title, the path and a check of its reply."""

    def rows(name, number=50, words=""):
        def is_right(reply):
            times = [row.get("updated") or row["at"] for row in reply[name]]
            has_words = all(word in row["asked"].lower() for row in reply[name] for word in words.split())
            return len(times) == number and times == sorted(times, reverse=True) and has_words

        return is_right

    def search(words, number=50, filters=""):
        return f"{tasks}&search={quote(words)}{filters}", rows("tasks", number, "" if words == short_id else words)

    def overview(hours, peer=""):
        def is_right(reply):
            expected = (now - time.time() * 1000 + hours * DAY_MS / 24) / (DAYS * DAY_MS // count)
            return math.isclose(reply["total"]["tasks"], expected / (PEERS if peer else 1), abs_tol=1.5)

        return f"overview?hours={hours}&peer={peer}", is_right

    def has_its_ticket(reply):
        return f"ticket {_OLD}" in str(reply)

    tasks, short_id = "tasks?countTo=1000", str(10_000_000 + _OLD * 7919 % 9_999_991)
    month = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 30 * 86_400))
    return {
        "Every page: has anything changed?": ("changes", lambda reply: reply["cursor"]),
        "Every page: the status": ("status", lambda reply: sum(reply["tasks"].values()) == count),
        "Overview, 1 hour": overview(1),
        "Overview, 24 hours": overview(24),
        "Overview, 7 days": overview(168),
        "Overview, 30 days": overview(720),
        "Overview of one peer, 24 hours": overview(24, "peer1"),
        "Overview of one peer, 90 days": overview(2160, "peer1"),
        "Overview: calls that wait": ("approvals", lambda reply: not reply["total"]),
        "Agents": ("agents", lambda reply: sum(reply["agents"][0]["tasks"].values()) == count),
        "Peers": ("peers", lambda reply: len(reply["peers"]) == PEERS),
        "The names in filters": ("names", lambda reply: len(reply["peers"]) == PEERS + 2),
        "Tasks": (tasks, rows("tasks")),
        "Tasks that failed": (f"{tasks}&state=failed", rows("tasks")),
        "Tasks of one peer": (f"{tasks}&peer=peer1", rows("tasks")),
        "Tasks of the last 30 days": (f"{tasks}&since={month}", rows("tasks")),
        "Tasks whose push fails": (f"{tasks}&push=failing", rows("tasks")),
        "Search for a short id": search(short_id, 1),
        "Search for a word that one task has": search(str(_OLD), 1),
        "Search for a word that none has": search("zebrafish", 0),
        "Search for two common words": search("please deploy"),
        "Search for two common words that never meet": search("review deploy", 0),
        "Search in Chinese": search("数据库 超时"),
        "Search in one peer's tasks": search("please", filters="&peer=peer1"),
        "One task": (f"tasks/{_ID}{short_id}", has_its_ticket),
        "Its conversation, to the first event": (f"conversation?id={_ID}{short_id}", has_its_ticket),
        "Contexts": ("contexts", rows("contexts")),
        "Contexts of one peer": ("contexts?peer=peer1", rows("contexts")),
        "Usage": ("usage", lambda reply: len(reply["usage"]) >= 29 * PEERS),
        "Audit trail": ("audit", rows("entries")),
        "Audit trail of one peer and agent": ("audit?peer=peer1&agent=default&kind=refusal", rows("entries")),
        "Audit trail of a kind that has no entry": ("audit?kind=budget", rows("entries", 0)),
    }


async def compare(name, built, now):
    """`built` has a server for each number of tasks."""
    async with AsyncExitStack() as stack:
        sides = []
        for count, server in built.items():
            await stack.enter_async_context(server)
            url = server.addresses["adminUrl"]
            [connection] = await stack.enter_async_context(connections(url, 1, ADMIN_TOKEN))
            sides.append((partial(_timed, url, connection), _requests(count, now)))
        found = []
        for title in sides[0][1]:
            spans = [[await timed(*each[title]) for timed, each in sides] for _ in range(ROUNDS + 1)]
            found.append(Growth(title, name, "tasks", *built, *map(statistics.median, zip(*spans[1:], strict=True))))
        return found


async def _timed(url, kept_open, path, is_right):
    is_stream = path.startswith("conversation")
    async with connections(url, int(is_stream), ADMIN_TOKEN) as own:
        began = time.monotonic()
        reply = await (own[0].first_event if is_stream else kept_open.fetch)(f"/api/{path}")
        span = time.monotonic() - began
    require(is_right(decode(reply)), f"the right reply to {path}", reply)
    return span * 1000


async def growth():
    found = []
    for name, database in DATABASES.items():
        now = int(time.time() * 1000) - 60_000
        with servers.scratch() as folder, database() as small, database() as large:
            sizes = {TASKS: small, TASKS * FACTOR: large}
            built = {count: await build(folder / str(count), count, url, now) for count, url in sizes.items()}
            found += await compare(name, built, now)
    return found


async def indexing(kind, options):
    """The tasks are too old for the overview, so the search index is all that the server has to catch up with."""

    async def send_cpu(count_as_indexed):
        async with servers.ours({"executor": "echo"}) as target:
            server, place = target.server, target.server.home / "store.sqlite3"
            await server.stop()
            await _fill(place, 5 * TASKS, now := int(time.time() * 1000) - DAYS * DAY_MS)
            async with connected(place) as database, database.transaction() as db:
                await db.run("DELETE FROM audit")
                if count_as_indexed:
                    await db.run("INSERT INTO progress VALUES ('search', ?, 0, 0, 0)", now)
            await server.start()
            target.pid = server.process.pid
            figure = await calls.sends(target, calls.CONNECTIONS, options.seconds)
            async with read_only.reading(place, None) as db:
                position = (await progress.of(db, "search")).position
                require(position < 4 * TASKS, "tasks that still wait to be indexed", position)
                if count_as_indexed:
                    return figure.value, None
                used = target.cpu()
                while (reached := (await progress.of(db, "search")).position) < position + TASKS:
                    await asyncio.sleep(0.05)
            return figure.value, (target.cpu() - used) * 1e6 / (reached - position)

    (base, _), (beside, each) = await send_cpu(True), await send_cpu(False)
    return {"send-indexing": Figure(beside, base=base), "indexing": Figure(each, base=base)}
