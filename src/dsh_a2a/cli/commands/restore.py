"""`dsh-a2a restore`."""

import signal
from typing import Annotated

import typer

from dsh_a2a.cli import output
from dsh_a2a.cli.options import ConfigOption, HomeOption


def command(
    file: Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A backup, or - for standard input.")],
    store: Annotated[
        str,
        typer.Option(metavar="URL|sqlite", help="Put the store here, and set `store` to match. Default: as it is set."),
    ] = "",
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Restore a backup into an empty home and, on PostgreSQL, an empty database. Nothing is ever replaced.

    Example: dsh-a2a restore /srv/backups/monday.tar.gz
    """
    from dsh_a2a.admin.backup.restore import restore
    from dsh_a2a.config.home import Home

    place = Home.locate(home, config)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half a restore is removed
    restored = restore(place, file, store)
    tasks, contexts = restored.contents
    output.say(f"Restored the backup of {output.moment(restored.taken)} into {place.root}.")
    output.say(f"Its store is at {restored.store}, with tasks: {tasks}, contexts: {contexts}.")
    for notice in restored.notices:
        output.note(notice)
    output.note("Tokens that were revoked since then work again. Revoke them before you start a server.")
