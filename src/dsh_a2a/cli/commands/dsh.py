"""`dsh-a2a dsh`: puts the remotes and `/a2a` into the user's own DSH, and takes them out."""

from pathlib import Path
from typing import Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption

from .mcp import FilesOption

app = typer.Typer(help="Add the remotes and /a2a to your own DSH, or take them out. Its home is $DSH_HOME, or ~/.dsh.")

ProfileOption = Annotated[str, typer.Option("--profile", metavar="NAME", help="The DSH profile to change.")]


@app.command()
def install(
    profile: ProfileOption = "web", files: FilesOption = None, home: HomeOption = None, config: ConfigOption = None
) -> None:
    """Give your DSH the remotes as tools, and the /a2a chat command. Safe to repeat.

    Example: dsh-a2a dsh install --files ~/a2a-files
    """
    from dsh_a2a.config.home import Home, user_dsh_home
    from dsh_a2a.dsh.profile.user_profile import merge, our_rows

    path = _patch_file(profile)
    changed = merge(path, our_rows(Home.locate(home, config), user_dsh_home().absolute(), files))
    print(f"{'Installed' if changed else 'Already installed'} in {path}.")
    print("Each remote's skills are tools named mcp__a2a__<remote>__<skill>. In the web chat, try /a2a remote list.")
    print(
        "Note: anything that runs as your account is an admin of dsh-a2a. That includes your DSH's own shell,\n"
        "which can read the admin token and every remote's token."
    )


@app.command()
def uninstall(profile: ProfileOption = "web", home: HomeOption = None, config: ConfigOption = None) -> None:
    """Take out what install added. The rest of the profile stays as it is."""
    from dsh_a2a.dsh.profile.user_profile import merge

    path = _patch_file(profile)
    print(f"Removed from {path}." if merge(path, []) else f"Nothing is installed in {path}.")


def _patch_file(profile: str) -> Path:
    from dsh_a2a.config.home import user_dsh_home
    from dsh_a2a.dsh.profile.user_profile import patch_file

    return patch_file(user_dsh_home().absolute(), profile)
