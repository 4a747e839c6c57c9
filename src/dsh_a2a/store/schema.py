"""Brings a database to the newest schema, once and atomically. A newer schema is refused."""

from importlib import resources
from string import Template

from .database import Connection, Database, Reader, StoreError, Unavailable


def migrations() -> list[str]:
    folder = resources.files(__package__) / "migrations"
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda file: file.name)]


async def migrate(database: Database) -> None:
    try:
        async with database.transaction() as db:
            await _apply(db, [Template(script).substitute(database.types) for script in migrations()])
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
            "It was written by a newer release: upgrade dsh-a2a. Nothing was changed."
        )
    return int(version)


async def _apply(db: Connection, known: list[str]) -> None:
    await db.exclude(patiently=True)
    await db.script("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY);")
    version = await checked_version(db)
    for number, script in enumerate(known[version:], version + 1):
        await db.script(script)
        await db.run("INSERT INTO migrations VALUES (?)", number)
