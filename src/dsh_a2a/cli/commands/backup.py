"""`dsh-a2a backup`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from dsh_a2a.cli import output
from dsh_a2a.cli.options import ConfigOption, HomeOption


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A new file outside the home, or - for standard output.")],
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Save the store and the home in one file, which holds their secrets too. The server can keep running.

    Example: dsh-a2a backup /srv/backups/monday.tar.gz
    """
    from dsh_a2a.admin.backup.create import create
    from dsh_a2a.admin.client import AdminClient
    from dsh_a2a.config.home import Home

    if file == "-" and sys.stdout.isatty():
        raise typer.BadParameter("Standard output is a terminal. Redirect it, or name a file.", param_hint="FILE")
    place = Home.locate(home, config)
    AdminClient(place, is_chosen=bool(config)).check_config_file()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half a backup is removed
    created = create(place, sys.stdout.buffer if file == "-" else Path(file))
    tasks, contexts = created.contents
    output.note(f"Backed up tasks: {tasks}, contexts: {contexts}, files: {created.files}.")
    for notice in created.notices:
        output.note(output.terminal_safe(notice, one_line=True))
    raise typer.Exit(0 if created.is_whole else 1)
