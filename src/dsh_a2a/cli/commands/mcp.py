"""`dsh-a2a mcp`. Stdout belongs to the protocol, so everything else goes to stderr."""

from pathlib import Path
from typing import Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption

FilesOption = Annotated[
    Path | None,
    typer.Option(
        "--files",
        metavar="DIR",
        exists=True,
        file_okay=False,
        resolve_path=True,
        help="Let the tools send files from this folder and save files into it. Without it they touch no file.",
    ),
]


def command(files: FilesOption = None, home: HomeOption = None, config: ConfigOption = None) -> None:
    """Offer the remotes as tools to an MCP host, over stdio. No server need be running.

    A host starts this command itself. For DSH, `dsh-a2a dsh install` sets that up.
    """
    import asyncio

    from dsh_a2a.cli.local_files import access_to
    from dsh_a2a.config.home import Home
    from dsh_a2a.config.reload import Config
    from dsh_a2a.tools.remotes.mcp_server import serve

    asyncio.run(serve(Config(Home.locate(home, config)), access_to(files) if files else None))
