"""How a command asks for an admin operation, and the options that several such commands share."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Concatenate, Protocol

import typer

from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operation import AdminOperation, P, R
from dsh_a2a.admin.operations.fields import Stored
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.errors import OperatorError

from . import output
from .options import ConfigOption, HomeOption


class AdminCall(Protocol):
    """`call(tasks.get, id=…)` performs the operation and gives its reply."""

    def __call__(self, operation: AdminOperation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...


chat_call: ContextVar[AdminCall | None] = ContextVar("chat_call", default=None)  # set while `/a2a` runs a command

AgentFilter = Annotated[str, typer.Option("--agent", metavar="NAME", help="Only this agent's.")]
PeerFilter = Annotated[str, typer.Option("--peer", metavar="NAME", help="Only this peer's.")]
SinceOption = Annotated[
    str | None, typer.Option("--since", metavar="TIME", help="From this time: 30m, 2h, 7d, or 2027-01-02T09:00.")
]
UntilOption = Annotated[str | None, typer.Option("--until", metavar="TIME", help="Up to this time.")]
LimitOption = Annotated[int, typer.Option("--limit", metavar="N", min=1, max=500, help="How many to show.")]
CursorOption = Annotated[str, typer.Option("--cursor", metavar="CURSOR", help="Go on from where the last page ended.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set any key of its config entry. Dots nest keys. Repeatable."),
]
UnsetOption = Annotated[
    list[str] | None, typer.Option("--unset", metavar="KEY", help="Give a key its default again. Repeatable.")
]
TokenStdin = Annotated[
    bool, typer.Option("--token-stdin", help="Read its token from stdin, and save it in the credentials file.")
]
AdoptOption = Annotated[
    bool, typer.Option("--adopt", help="Give it the tasks, history and workspaces stored under this name.")
]
PurgeOption = Annotated[
    bool,
    typer.Option(
        "--purge", help="First delete, for good, the tasks, history and workspace files stored under this name."
    ),
]

_MAX_TOKEN_BYTES = 64 << 10
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def admin_command(command: Callable[Concatenate[AdminCall, P], None]) -> Callable[..., None]:
    """Gives a command the options --home and --config, and passes it the `AdminCall` for the home that they name."""

    def run(*, home: HomeOption = None, config: ConfigOption = None, **options: Any) -> None:
        untyped: Callable[..., None] = command
        untyped(_call_for(home, config), **options)

    _, *own = inspect.signature(command).parameters.values()
    *shared, _ = inspect.signature(run).parameters.values()
    # Typer reads the options from the signature.
    vars(functools.update_wrapper(run, command))["__signature__"] = inspect.Signature([*own, *shared])
    return run


def _call_for(home: Path | None, config: Path | None) -> AdminCall:
    from dsh_a2a.admin.client import AdminClient
    from dsh_a2a.config.home import Home

    if call := chat_call.get():
        if home or config:
            raise OperatorError("/a2a works on the home that it was installed for. Leave out --home and --config.")
        return call
    place = Home.locate(home, config)
    if config and not place.config_file.exists():
        raise ConfigError(f"{place.config_file} does not exist. Check --config.")
    return AdminClient(place, is_chosen=bool(config)).call


def token(wanted: bool) -> str | None:
    """It is read from stdin, so that it is in no process list and no shell history."""
    if not wanted:
        return None
    if chat_call.get():
        raise OperatorError("A chat is uploaded, so it is no place for a token. Use the panel, or a terminal.")
    if sys.stdin.isatty():
        return str(typer.prompt("Token", hide_input=True, err=True))
    if len(content := sys.stdin.buffer.read(_MAX_TOKEN_BYTES + 1)) > _MAX_TOKEN_BYTES:
        raise OperatorError(f"Stdin holds more than {_MAX_TOKEN_BYTES >> 10} KiB. Send the token alone.")
    try:
        return content.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise OperatorError("The token on stdin is not UTF-8 text. Save it as UTF-8.") from None


def time_of(text: str | None) -> str:
    """A time without a zone is local."""
    if text is None:
        return ""
    try:
        if ago := re.fullmatch(r"([0-9]+)([smhdw])", text):
            return (datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})).isoformat()
        return datetime.fromisoformat(text).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise typer.BadParameter("Write a time as 30m, 2h, 7d, 2027-01-02 or 2027-01-02T09:00.") from None


def add_named(add: Callable[[Stored], R], *, adopt: bool, purge: bool) -> R:
    """Adds an agent or a peer. Before a purge it lists what will go, and in a terminal it asks."""
    if adopt and purge:
        raise typer.BadParameter("Choose either --adopt or --purge.")
    try:
        return add("adopt" if adopt else None)
    except AdminError as error:
        if not (purge and error.code == "stored-data"):
            raise
        listing, _, _advice = str(error).rpartition("\n")
    output.note(f"{listing}\n--purge deletes all of this for good.")
    if sys.stdin.isatty():
        typer.confirm("Go on?", abort=True, err=True)
    return add("purge")


def settings(named: Mapping[str, Any], assignments: list[str] | None, unset: list[str] | None = None) -> dict[str, Any]:
    """A merge patch, from the options that were given, then `--set`, then `--unset`."""
    changes = [(key, value) for key, value in named.items() if value is not None]
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise typer.BadParameter("Write KEY=VALUE, such as enabled=false.", param_hint="--set")
        changes.append((key.strip(), _value(key, value)))
    patch: dict[str, Any] = {}
    changes += [(key, None) for key in unset or ()]
    for key, change in changes:
        *parents, last = key.split(".")
        holder = patch
        for parent in parents:
            if not isinstance(holder.get(parent), dict):
                holder[parent] = {}
            holder = holder[parent]
        holder[last] = change
    return patch


def _value(key: str, text: str) -> Any:
    from dsh_a2a.config import yaml_reader

    if text.startswith(("[", "{", '"[', '"{')):
        try:
            return yaml_reader.parse(text)
        except ConfigError:
            advice = "Write a list as [first, second], and put text that starts with a bracket in double quotes."
            raise typer.BadParameter(advice, param_hint=f"--set {key}") from None
    if re.fullmatch("0|[1-9][0-9]{0,17}", text):
        return int(text)
    return {"true": True, "false": False}.get(text, text)
