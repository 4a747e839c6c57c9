"""`dsh-a2a store`."""

from typing import Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption

app = typer.Typer(help="Copy the store to another database.")


@app.command()
def copy(
    url: Annotated[
        str, typer.Argument(metavar="[URL]", help="postgresql://USER@HOST/DATABASE. Default: `store` in the config.")
    ] = "",
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Copy the home's SQLite store into an empty PostgreSQL database. Stop the server first.

    The password is the credential PGPASSWORD. The SQLite store is left as it is.

    Example: dsh-a2a store copy postgresql://a2a@db/a2a
    """
    import asyncio

    from dsh_a2a.config.home import Home
    from dsh_a2a.config.reload import Config
    from dsh_a2a.store.database import NO_ASYNCPG, StoreError

    try:
        from dsh_a2a.store.backends.postgres.transfer import copy_store
    except ImportError:
        raise StoreError(NO_ASYNCPG) from None

    place = Home.locate(home, config)
    snapshot = Config(place).current()
    target = url or snapshot.settings.store
    if not target:
        raise StoreError("Name the database to copy into, as in: dsh-a2a store copy postgresql://a2a@db/a2a")
    counts = asyncio.run(copy_store(place.store_file, target, snapshot.credential("PGPASSWORD")))
    print(f"Copied tasks: {counts['tasks']}, contexts: {counts['contexts']}, rows in all: {sum(counts.values())}.")
    if target != snapshot.settings.store:
        print(f"To serve from the copy, set `store` to that URL in {place.config_file}.")
