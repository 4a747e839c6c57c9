"""What the disk charges for durability. Every figure of ours that includes a commit depends on it."""

import sqlite3
import statistics
import time
from contextlib import closing

from . import load, servers
from .results import Figure

COMMITS = 300


def _commit_times(folder):
    """Milliseconds, for one small row each."""
    with closing(sqlite3.connect(folder / "commits.sqlite3", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (value)")
        spans = []
        for _ in range(COMMITS):
            began = time.monotonic()
            db.execute("INSERT INTO rows VALUES (randomblob(300))")
            spans.append((time.monotonic() - began) * 1000)
    return spans


async def commit(kind, options):
    with servers.scratch() as folder:
        spans = _commit_times(folder)
    return {"commit": Figure(statistics.median(spans), p99_ms=load.p99(spans))}
