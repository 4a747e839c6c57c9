"""The commands `list`, `add`, `edit`, `remove` and `test`, for any kind of entry in `config.entry_kinds`."""

import shlex
from typing import Annotated

import typer

from dsh_a2a.admin.operations import entries
from dsh_a2a.admin.operations.settings import set_credential
from dsh_a2a.config.entry_kinds import REPOSITORY, EntryKind
from dsh_a2a.config.names import shown
from dsh_a2a.errors import OperatorError

from . import admin_calls, output
from .admin_calls import AdminCall, SetOption, TokenStdin, UnsetOption, admin_command
from .options import JsonOption, whole_path

Name = Annotated[str, typer.Argument(metavar="NAME", help="Its name in the config.")]
Grant = Annotated[list[str] | None, typer.Option("--agent", metavar="NAME", help="Grant it to an agent. Repeatable.")]
Revoke = Annotated[
    list[str] | None, typer.Option("--revoke", metavar="AGENT", help="Take it from an agent. Repeatable.")
]
Credential = Annotated[
    str | None,
    typer.Option("--credential-stdin", metavar="NAME", help="Read the value of a credential that it names from stdin."),
]


def commands_for(kind: EntryKind) -> typer.Typer:
    app = typer.Typer(help=f"List, change and test the {kind.plural}. These work while the server is down.")
    sample = kind.example.split()[0]

    def described(verb: str, text: str, arguments: str = sample) -> str:
        return f"{text}\n\nExample: dsh-a2a {kind.command} {verb} {arguments}"

    @app.command("list", help=described("list", f"List the {kind.plural}, and the agents that have each.", ""))
    @admin_command
    def every(call: AdminCall, as_json: JsonOption = False) -> None:
        reply = call(entries.every, kind=kind.command)
        if as_json:
            return output.print_json(reply)
        rows = [(each.name, each.agents, output.credentials(each.credentials), _place(each)) for each in reply.entries]
        empty = f"There are no {kind.plural}. Add one with `dsh-a2a {kind.command} add NAME URL`."
        output.table(("name", "agents", "credentials", "where"), rows, empty)

    adding = f"Add one to the {kind.plural}, and test it. One that fails its test is saved too."

    @app.command(help=described("add", adding, f"{kind.example} --agent default --token-stdin < token.txt"))
    @admin_command
    def add(
        call: AdminCall,
        name: Name,
        url: Annotated[str | None, typer.Argument(metavar="[URL]", help="Where it is.")] = None,
        token_stdin: TokenStdin = False,
        credential: Credential = None,
        agents: Grant = None,
        assignments: SetOption = None,
        tests: Annotated[bool, typer.Option("--test/--no-test", help="Test it once it is saved.")] = True,
    ) -> None:
        settings = admin_calls.settings({"url": _located(kind, url)}, assignments)
        if "command" in settings and token_stdin:
            raise typer.BadParameter("A command finds its secret in a variable. Name that: --credential-stdin NAME.")
        if "command" in settings and credential:
            settings.setdefault("credentials", [credential])
        token, value = _secrets(token_stdin, credential)
        call(entries.add, kind=kind.command, name=name, settings=settings, token=token, agents=tuple(agents or ()))
        output.say(f"Added the {kind.noun} {name}.")
        _store(call, kind, name, credential, value)
        if not agents:
            output.say(f"No agent has it yet. Grant it with `dsh-a2a {kind.command} edit {name} --agent NAME`.")
        if tests:
            _show(call(entries.test, kind=kind.command, name=name))

    @app.command(help=described("edit", "Change its settings, its token or its agents.", f"{sample} --agent reviewer"))
    @admin_command
    def edit(
        call: AdminCall,
        name: Name,
        url: Annotated[str | None, typer.Option(help="Its new URL. At another origin, give its token again.")] = None,
        token_stdin: TokenStdin = False,
        credential: Credential = None,
        agents: Grant = None,
        revoke: Revoke = None,
        assignments: SetOption = None,
        unset: UnsetOption = None,
    ) -> None:
        settings = admin_calls.settings({"url": _located(kind, url)}, assignments, unset)
        if not (settings or token_stdin or credential or agents or revoke):
            raise typer.BadParameter("Name something to change, such as --agent NAME or --set KEY=VALUE.")
        token, value = _secrets(token_stdin, credential)
        reply = call(entries.edit, kind.command, name, settings, token, tuple(agents or ()), tuple(revoke or ()))
        _store(call, kind, name, credential, value)
        for line in (f"Changed the {kind.noun} {name}.", *reply.notices):
            output.say(line)

    @app.command(help=described("remove", "Delete it, its saved token and every agent's grant of it."))
    @admin_command
    def remove(call: AdminCall, name: Name) -> None:
        reply = call(entries.remove, kind=kind.command, name=name)
        for line in (f"Removed the {kind.noun} {name}.", *reply.notices):
            output.say(line)

    @app.command(help=described("test", "Try it now, with its credential. Exits with 1 if that fails."))
    @admin_command
    def test(call: AdminCall, name: Name, as_json: JsonOption = False) -> None:
        reply = call(entries.test, kind=kind.command, name=name)
        (output.print_json if as_json else _show)(reply)
        if not reply.ok:
            raise typer.Exit(1)

    return app


def _located(kind: EntryKind, url: str | None) -> str | None:
    """To git, what has no colon before its first slash is a path."""
    return whole_path(url) if kind is REPOSITORY and url and ":" not in url.partition("/")[0] else url


def _secrets(token_stdin: bool, credential: str | None) -> tuple[str | None, str | None]:
    """The entry's token, and the value of `credential`."""
    if token_stdin and credential:
        raise typer.BadParameter("Choose either --token-stdin or --credential-stdin.")
    return admin_calls.token(token_stdin), admin_calls.token(bool(credential))


def _store(call: AdminCall, kind: EntryKind, name: str, credential: str | None, value: str | None) -> None:
    if not credential or value is None:
        return
    listed = call(entries.every, kind=kind.command).entries
    if not any(each.name == name and credential in each.credentials for each in listed):
        raise OperatorError(f"The {kind.noun} {name} names no credential {shown(credential)}, so no value was saved.")
    call(set_credential, name=credential, value=value)


def _place(entry: entries.Entry) -> str:
    return entry.settings.get("url") or shlex.join(entry.settings.get("command", ()))


def _show(tested: entries.Tested) -> None:
    output.say("The test passed." if tested.ok else "The test failed.")
    output.quote(tested.detail)
