"""A store at one moment, as a SQLite file, whichever database it is in. Its schema stays the one that it had."""

from pathlib import Path
from typing import NamedTuple

from dsh_a2a.store.database import NO_ASYNCPG, StoreError

from .read_only import reading


class Contents(NamedTuple):
    tasks: int
    contexts: int


async def take(place: str | Path, password: str | None, file: Path) -> Contents:
    """`place` is a PostgreSQL URL or a SQLite file, which servers may be using. Raises `StoreError`."""
    async with reading(place, password) as db:
        if not db:
            raise StoreError("No server has used this store yet, so there is nothing to back up. Check --home.")
        file.touch(0o600)
        if isinstance(place, Path):
            await db.all("VACUUM INTO ?", str(file))
    if isinstance(place, str):
        from .postgres.transfer import export_store

        await export_store(place, password, file)
    return await contents(file)


async def contents(file: Path) -> Contents:
    """Raises `StoreError`, also if the file is of a newer release."""
    async with reading(file, None) as db:
        if not db:
            raise StoreError(f"{file} is not a store.")
        [counts] = await db.all("SELECT (SELECT count(*) FROM tasks), (SELECT count(*) FROM contexts)")
    return Contents(*counts)


async def load(file: Path, url: str, password: str | None) -> None:
    """Into an empty PostgreSQL database. Raises `StoreError`."""
    try:
        from .postgres.transfer import copy_store
    except ImportError:
        raise StoreError(NO_ASYNCPG) from None
    await copy_store(file, url, password)
