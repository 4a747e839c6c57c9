"""`dsh-a2a chat`, which answers `/a2a` in the user's own DSH.

It runs the ordinary commands. Their replies pass through `admin.chat_filter` first, so none can print what it lacks.
"""

import shlex
import sys

import typer

from dsh_a2a.admin.chat_filter import for_chat
from dsh_a2a.admin.operation import AdminOperation, P, R
from dsh_a2a.cli import admin_calls, output, root
from dsh_a2a.cli.options import ConfigOption, HomeOption
from dsh_a2a.errors import OperatorError

_MAX_BYTES = 64 << 10
_COMMANDS = ("status", "presets", "agent", "remote", "task", "context")
_HELP = """\
/a2a status
/a2a presets [PRESET]
/a2a agent   list | add NAME [--peer NAME] [--preset PRESET] | edit NAME --set KEY=VALUE
/a2a agent   enable NAME | disable NAME | remove NAME | card NAME
/a2a remote  list | add NAME URL | edit NAME --set KEY=VALUE | refresh NAME
/a2a remote  enable NAME | disable NAME | remove NAME
/a2a task    list [--state STATE] [--agent NAME] [--peer NAME] | get ID | cancel ID | approve ID | deny ID
/a2a context list | show ID | cancel ID | close ID | delete ID    (ID: that of any task in the context)

Add --help to a command for its options. This chat is uploaded, so it shows only ids and states.
For tokens, and for what peers and remotes have written, use `dsh-a2a panel` or a terminal."""


def command(home: HomeOption = None, config: ConfigOption = None) -> None:
    """Run the words on stdin as the /a2a command."""
    from dsh_a2a.admin.client import AdminClient
    from dsh_a2a.config.home import Home

    words = _words()
    if not words or words[0] in ("help", "--help", "-h"):
        return output.say(_HELP)
    if words[0] not in _COMMANDS:
        raise OperatorError(f"That is not a command of /a2a. These are:\n{_HELP}")
    client = AdminClient(Home.locate(home, config), via="chat")

    def call(operation: AdminOperation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return for_chat(client.call(operation, *args, **kwargs), operation.reply_type)

    previous = admin_calls.chat_call.set(call)
    try:
        typer.main.get_command(root)(words, prog_name="/a2a")
    finally:
        admin_calls.chat_call.reset(previous)


def _words() -> list[str]:
    if len(content := sys.stdin.buffer.read(_MAX_BYTES + 1)) > _MAX_BYTES:
        raise OperatorError(f"A command is at most {_MAX_BYTES >> 10} KiB long.")
    try:
        return shlex.split(content.decode(errors="replace"))
    except ValueError:
        raise OperatorError("A quotation mark is not closed. Close it, or put a backslash before it.") from None
