"""`dsh-a2a remote`."""

from typing import Annotated

import typer

from dsh_a2a.admin.operations import remotes
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, SetOption, TokenStdin, UnsetOption, admin_command
from dsh_a2a.cli.options import JsonOption

app = typer.Typer(help="List and change the remote agents that DSH can call. These work while the server is down.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The remote's name, which becomes part of its tools' names.")]


@app.command("list")
@admin_command
def every(call: AdminCall, as_json: JsonOption = False) -> None:
    """List the remotes, as they were when their cards were last read and they were last called.

    Example: dsh-a2a remote list
    """
    reply = call(remotes.every)
    if as_json:
        return output.print_json(reply)
    rows = [
        (each.name, _state(each), len(each.tools), each.agents, each.url, _gist(each.last_error))
        for each in reply.remotes
    ]
    headings = ("name", "state", "tools", "agents", "url", "last error")
    output.table(headings, rows, "There are no remotes. Add one with `dsh-a2a remote add NAME URL`.")
    for each in reply.remotes:
        for warning in each.warnings or ():
            output.say(f"Warning for {each.name}: {warning}")


@app.command()
@admin_command
def add(
    call: AdminCall,
    name: Name,
    url: Annotated[str, typer.Argument(metavar="URL", help="Its address, or its card's.")],
    token_stdin: TokenStdin = False,
    agents: Annotated[
        list[str] | None,
        typer.Option("--agent", metavar="NAME", help="An agent of yours that may call it. Repeatable."),
    ] = None,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a remote, and try its card. One that cannot be reached is saved too, and is tried again.

    Example: dsh-a2a remote add translator https://t.example.com --agent reviewer --token-stdin < token.txt
    """
    settings = admin_calls.settings({"url": url}, assignments)
    reply = call(
        remotes.add, name=name, settings=settings, token=admin_calls.token(token_stdin), agents=tuple(agents or ())
    )
    if as_json:
        return output.print_json(reply)
    output.say(f"Added the remote {name}.")
    _show(reply)


@app.command()
@admin_command
def edit(
    call: AdminCall,
    name: Name,
    url: Annotated[str | None, typer.Option(help="Its new address. At another origin, give its token again.")] = None,
    token_stdin: TokenStdin = False,
    assignments: SetOption = None,
    unset: UnsetOption = None,
) -> None:
    """Change a remote's settings or its token.

    Example: dsh-a2a remote edit translator --set timeoutMs=120000
    """
    if not ((settings := admin_calls.settings({"url": url}, assignments, unset)) or token_stdin):
        raise typer.BadParameter("Name something to change, such as --set timeoutMs=120000.")
    reply = call(remotes.edit, name=name, settings=settings, token=admin_calls.token(token_stdin))
    output.say(f"Changed the remote {name}.")
    for notice in reply.notices:
        output.say(notice)


@app.command()
@admin_command
def refresh(call: AdminCall, name: Name, as_json: JsonOption = False) -> None:
    """Read a remote's card now, and show its tools. Exits with 1 if the remote is failing.

    Example: dsh-a2a remote refresh translator
    """
    reply = call(remotes.refresh, name=name)
    (output.print_json if as_json else _show)(reply)
    if reply.last_error:
        raise typer.Exit(1)


@app.command()
@admin_command
def enable(call: AdminCall, name: Name) -> None:
    """Offer a remote's tools again.

    Example: dsh-a2a remote enable translator
    """
    call(remotes.edit, name=name, settings={"enabled": True})
    output.say(f"Enabled the remote {name}.")


@app.command()
@admin_command
def disable(call: AdminCall, name: Name) -> None:
    """Withdraw a remote's tools, and keep its settings.

    Example: dsh-a2a remote disable translator
    """
    call(remotes.edit, name=name, settings={"enabled": False})
    output.say(f"Disabled the remote {name}.")


@app.command()
@admin_command
def remove(call: AdminCall, name: Name) -> None:
    """Delete a remote, its saved token and every agent's grant of it.

    Example: dsh-a2a remote remove translator
    """
    call(remotes.remove, name=name)
    output.say(f"Removed the remote {name}.")


def _state(remote: remotes.Remote) -> str:
    if not remote.enabled:
        return "disabled"
    return "failing" if remote.last_error else "ok" if remote.last_refresh else "not tried"


def _show(remote: remotes.Remote) -> None:
    card = remote.card or {}
    output.fields(
        {
            "State": _state(remote),
            "Card": card.get("name"),
            "Endpoint": remote.endpoint or None,
            "Tools": [tool.name for tool in remote.tools],
            "Granted to": remote.agents,
        }
    )
    for warning in remote.warnings or ():
        output.say(f"Warning: {warning}")
    if remote.last_error:
        output.say("Error")
        output.quote(remote.last_error)


def _gist(error: str | None) -> str | None:
    return error and output.brief(" ".join(error.split()))
