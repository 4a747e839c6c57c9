"""The options that every command shares."""

import os
from pathlib import Path
from typing import Annotated

import typer

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="Where everything is kept. Default: $DSH_A2A_HOME or your data folder."),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="The config. Default: $DSH_A2A_CONFIG or config.yaml in the home."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def whole_path(path: str) -> str:
    """For the config, where a relative path would start at that file's folder."""
    return path and os.path.abspath(os.path.expanduser(path))
