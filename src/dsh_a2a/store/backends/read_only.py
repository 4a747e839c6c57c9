"""Reads the store from a command, with no server. It writes nothing, migrates nothing and takes no server's lock."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from dsh_a2a.store.database import NO_ASYNCPG, Reader, StoreError, Unavailable
from dsh_a2a.store.schema import checked_version

from .sqlite import read_only


@asynccontextmanager
async def reading(place: str | Path, password: str | None) -> AsyncIterator[Reader | None]:
    """`place` is a PostgreSQL URL or a SQLite file. Gives None if no server has set it up. Raises `StoreError`."""
    try:
        async with AsyncExitStack() as stack:
            db = await (_postgres(stack, place, password) if isinstance(place, str) else _sqlite(stack, place))
            yield db if db and await checked_version(db) else None
    except (Unavailable, sqlite3.Error, OSError) as error:
        cause = error.cause if isinstance(error, Unavailable) else error
        raise StoreError(f"It cannot be read: {cause}. Fix that, and try again.") from None


async def _sqlite(stack: AsyncExitStack, path: Path) -> Reader | None:
    if not path.exists():
        return None
    db = stack.enter_context(closing(read_only(path)))
    return db if await db.one("SELECT 1 FROM sqlite_master WHERE name = 'migrations'") else None


async def _postgres(stack: AsyncExitStack, url: str, password: str | None) -> Reader | None:
    try:
        from .postgres import Postgres
    except ImportError:
        raise StoreError(NO_ASYNCPG) from None
    database = await Postgres.connect(url, password)
    stack.push_async_callback(database.close)
    db = database.background
    return db if await db.one("SELECT 1 WHERE to_regclass('migrations') IS NOT NULL") else None
