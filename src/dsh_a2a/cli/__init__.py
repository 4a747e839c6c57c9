"""The command line. A command's module is imported only when it runs, so `--help` loads none of them.

Each module `commands/<name>.py` has either a function `command` or a `typer.Typer` named `app`.
"""

import gc
import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from dsh_a2a.config.entry_kinds import BY_COMMAND, KINDS
from dsh_a2a.errors import OperatorError

from .output import terminal_safe

COMMANDS = {
    "Run": {
        "serve": "Publish the agents.",
        "status": "Show what the running server is doing.",
        "doctor": "Check DSH, the jail, the model key, the store, ports and config.",
        "panel": "Open the web panel, signed in.",
    },
    "Configure": {
        "agent": "List and change the agents that you publish.",
        "peer": "List and change who may call them.",
        "provider": "List, change and test the model providers.",
        "remote": "List and change the remote agents that DSH can call.",
        **{kind.command: f"List, change and test the agents' {kind.plural}." for kind in KINDS},
        "presets": "List the DSH presets that an agent can use.",
    },
    "Inspect": {
        "task": "List, read, cancel and approve tasks.",
        "context": "List, read and close conversations.",
        "usage": "Show the model tokens that each peer has used, and their cost.",
        "audit": "Show refusals and admin actions.",
    },
    "Call other agents": {
        "send": "Send a message to any A2A agent.",
        "probe": "Check that a server keeps to A2A 1.0.",
        "mcp": "Offer the remotes as tools to an MCP host.",
        "dsh": "Add the remotes and /a2a to your own DSH, or take them out.",
    },
    "Maintain": {
        "backup": "Save the store and the home in one file.",
        "restore": "Restore a backup into an empty home.",
        "store": "Copy the store to another database.",
        "key": "Rotate the key that signs cards.",
    },
}
HIDDEN_COMMANDS = ["chat"]
CLIENT_COMMANDS = ("send", "probe", "mcp", "remote", "dsh")  # these need no server, and are all that Windows has


class _Root(TyperGroup):
    """Lists placeholders, and swaps one for the real command once it is chosen."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for panel, summaries in COMMANDS.items():
            for name, summary in summaries.items():
                self.add_command(TyperCommand(name, help=summary, rich_help_panel=panel))
        for name in HIDDEN_COMMANDS:
            self.add_command(TyperCommand(name, hidden=True))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in self.commands:
            self.add_command(_load(args[0]), args[0])
        return super().resolve_command(ctx, args)


def _load(name: str) -> Any:
    if sys.platform == "win32" and name not in (*CLIENT_COMMANDS, *HIDDEN_COMMANDS):
        raise OperatorError(
            f"`dsh-a2a {name}` does not run on Windows, because the server needs Linux. Run it in WSL 2, in a "
            f"container or on a Linux machine. These commands work here: {', '.join(CLIENT_COMMANDS)}."
        )
    holder = typer.Typer(add_completion=False)
    if kind := BY_COMMAND.get(name):
        from .entry_commands import commands_for

        holder.add_typer(commands_for(kind), name=name, no_args_is_help=True)
    elif hasattr(module := importlib.import_module(f"{__name__}.commands.{name}"), "command"):
        holder.command(name)(module.command)
    else:
        holder.add_typer(module.app, name=name, no_args_is_help=True)
    return typer.main.get_group(holder).commands[name]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dsh-a2a {version('dsh-a2a')}")
        raise typer.Exit


# A plain traceback shows no local variables, which may hold tokens.
root = typer.Typer(
    cls=_Root,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@root.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Publish DeepSeek Harness agents over A2A 1.0 and 0.3, and let them call remote A2A agents."""


def main() -> None:
    gc.set_threshold(50_000)  # a start is mostly imports, which leave no garbage. `serve` lowers it afterwards.
    for stream in (sys.stdout, sys.stderr):
        if sys.platform == "win32" and isinstance(stream, io.TextIOWrapper):
            # A pipe or a file would get the local code page, which lacks most characters, and other line ends.
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n")
    try:
        # Typer would fill in variables and wildcards on Windows, even in the text of a message.
        root(prog_name="dsh-a2a", windows_expand_args=False)
    except OperatorError as error:
        sys.exit(f"Error: {terminal_safe(str(error))}")
