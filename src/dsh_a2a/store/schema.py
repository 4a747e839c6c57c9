"""Brings a database to the newest schema, once and atomically, and never under a running replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from string import Template

from .database import Connection, Database, Reader, StoreError, Unavailable


def migrations() -> list[str]:
    folder = resources.files(__package__) / "migrations"
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


async def migrate(database: Database) -> None:
    with _explained(database):
        async with database.transaction() as db:
            await migrate_to(len(migrations()), database, db)


async def migrate_to(wanted: int, database: Database, db: Connection) -> None:
    """In the transaction `db`, which has the database to itself from here on."""
    with _explained(database):
        await db.exclude(patiently=True)
        await db.script("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY);")
        version = await checked_version(db)
        if database.shared and 0 < version < wanted:
            await _check_unused(database, db)
        for number, script in enumerate(migrations()[version:wanted], version + 1):
            await db.script(Template(script).substitute(database.types))
            await db.run("INSERT INTO migrations VALUES (?)", number)


@contextmanager
def _explained(database: Database) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        cause = error.cause if isinstance(error, Unavailable) else error
        fix = "Give dsh-a2a a database of its own, which its user owns"
        if not database.shared:
            fix = "Check the disk, or restore the store from a backup"
        raise StoreError(f"The store's tables could not be set up: {cause}. {fix}.") from error


async def checked_version(db: Reader) -> int:
    """Raises `StoreError` for a schema that this release does not know."""
    [(version,)] = await db.all("SELECT coalesce(max(version), 0) FROM migrations")
    if version > (newest := len(migrations())):
        raise StoreError(
            f"The store has schema version {version}, and this dsh-a2a knows only {newest}. "
            "It was written by a newer release: upgrade dsh-a2a, or restore an earlier backup. Nothing was changed."
        )
    return int(version)


async def _check_unused(database: Database, db: Connection) -> None:
    if running := await db.all(f"SELECT name FROM replicas WHERE expires >= {database.clock} ORDER BY name"):
        raise StoreError(
            "This release changes the store's schema, which the replicas of an older one are still using: "
            f"{', '.join(name for (name,) in running)}. Stop them all, and start this one again. Nothing was changed."
        )
