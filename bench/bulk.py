"""Grows a SQLite store by copying the rows of real sends. Each copy is a day older, and has ids of its own."""

import json
import sqlite3
import time
from contextlib import closing

DAY_MS = 86_400_000

_TABLES = ("contexts", "tasks", "histories", "artifacts", "events", "receipts", "notes")


def multiply_ours(path, factor):
    """The server must be stopped, and `factor` at most 128."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("PRAGMA synchronous = OFF")
        db.execute("PRAGMA cache_size = -500000")
        [(last, first_ms, last_ms)] = db.execute("SELECT max(n), min(created), max(updated) FROM tasks")
        [(last,)] = db.execute("SELECT max(?, coalesce(max(n), 0)) FROM notes", (last,))
        for table in _TABLES:
            db.execute(f"CREATE TEMP TABLE sent_{table} AS SELECT * FROM {table}")
            db.execute(f"DELETE FROM {table}")
        for table in ("outcomes", "search_tasks", "search_words", "progress"):  # the server makes these anew
            db.execute(f"DELETE FROM {table}")
        for copy in range(factor):
            age = (factor - 1 - copy) * DAY_MS
            # A message's id is minted a moment before its task is.
            swaps = _swaps(first_ms - 60_000, last_ms, age)
            for table in _TABLES:
                columns = db.execute(f"PRAGMA table_info({table})").fetchall()
                values = [_value(name, kind, copy, copy * last, age, swaps) for _, name, kind, *_ in columns]
                db.execute(f"INSERT INTO {table} SELECT {', '.join(values)} FROM sent_{table}")
        for n, stored in db.execute("SELECT n, figures FROM accounts").fetchall():
            figures = json.loads(stored)
            figures["tasks"] = [count * factor for count in figures["tasks"]]
            db.execute("UPDATE accounts SET figures = ? WHERE n = ?", (json.dumps(figures).encode(), n))


def _swaps(first_ms, last_ms, age):
    """The pieces of text that tell the time: the start of a time-ordered UUID, and a date."""

    def date(ms):
        return time.strftime("%Y-%m-%dT", time.gmtime(ms // 1000))

    ticks = range(first_ms >> 16, (last_ms >> 16) + 1)
    ids = {f"{tick:08x}-": f"{tick - (age >> 16):08x}-" for tick in ticks}
    return ids | {date(ms): date(ms - age) for ms in (first_ms, last_ms)}


def _value(column, kind, copy, offset, age, swaps):
    if column in ("n", "task"):
        return f"{column} + {offset}"
    if column in ("created", "updated", "at"):
        return f"{column} - {age}"
    if column in ("fingerprint", "receipts"):
        return f"CAST(substr({column}, 1, length({column}) - 1) || char({copy}) AS BLOB)"
    if kind not in ("TEXT", "BLOB"):
        return column
    for old, new in swaps.items():
        column = f"replace({column}, '{old}', '{new}')"
    return f"CAST({column} AS {kind})"


def multiply_sdk(path, factor):
    """a2a-sdk keeps a task in one row."""
    with closing(sqlite3.connect(path, timeout=30)) as db, db:
        names = [name for _, name, *_ in db.execute("PRAGMA table_info(tasks)")]
        values = ["printf('%08x', :copy) || substr(id, 9)" if name == "id" else name for name in names]
        db.execute("CREATE TEMP TABLE sent AS SELECT * FROM tasks")
        for copy in range(1, factor):
            db.execute(f"INSERT INTO tasks SELECT {', '.join(values)} FROM sent", {"copy": copy})
