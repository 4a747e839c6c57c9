"""`dsh-a2a provider`."""

from typing import Annotated

import typer

from dsh_a2a.admin.operations import providers
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, SetOption, TokenStdin, UnsetOption, admin_command
from dsh_a2a.cli.options import JsonOption

app = typer.Typer(help="List, change and test the model providers. These work while the server is down.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Its name in the config.")]
_SHOWN_MODELS = 30


@app.command("list")
@admin_command
def every(call: AdminCall, as_json: JsonOption = False) -> None:
    """List the providers, and the agents that use each.

    Example: dsh-a2a provider list
    """
    reply = call(providers.every)
    if as_json:
        return output.print_json(reply)
    rows = [
        (each.name, each.agents, output.credentials(each.credentials), each.api, each.url) for each in reply.providers
    ]
    output.table(("name", "agents", "key", "api", "url"), rows, "")


@app.command()
@admin_command
def add(
    call: AdminCall,
    name: Name,
    url: Annotated[str, typer.Argument(metavar="URL", help="Its base URL.")],
    token_stdin: TokenStdin = False,
    assignments: SetOption = None,
) -> None:
    """Add a provider. It is not called.

    Example: dsh-a2a provider add claude https://api.anthropic.com --token-stdin < key.txt
    """
    call(providers.add, name, admin_calls.settings({"baseUrl": url}, assignments), admin_calls.token(token_stdin))
    output.say(f"Added the provider {name}. Try it with `dsh-a2a provider test {name} --model MODEL`.")
    output.say(f"Give it to an agent with `dsh-a2a agent edit AGENT --provider {name} --model MODEL`.")


@app.command()
@admin_command
def edit(
    call: AdminCall,
    name: Name,
    url: Annotated[str | None, typer.Option(help="Its new base URL. At another origin, give its key again.")] = None,
    token_stdin: TokenStdin = False,
    assignments: SetOption = None,
    unset: UnsetOption = None,
) -> None:
    """Change its settings or its key.

    Example: dsh-a2a provider edit claude --set reasoningEffort=high
    """
    settings = admin_calls.settings({"baseUrl": url}, assignments, unset)
    if not (settings or token_stdin):
        raise typer.BadParameter("Name something to change, such as --token-stdin or --set KEY=VALUE.")
    reply = call(providers.edit, name, settings, admin_calls.token(token_stdin))
    for line in (f"Changed the provider {name}.", *reply.notices):
        output.say(line)


@app.command()
@admin_command
def remove(call: AdminCall, name: Name) -> None:
    """Delete a provider that no agent uses, and its saved key.

    Example: dsh-a2a provider remove claude
    """
    reply = call(providers.remove, name)
    output.say(f"Removed the provider {name}.")
    for notice in reply.notices:
        output.say(notice)


@app.command()
@admin_command
def test(
    call: AdminCall,
    name: Name,
    model: Annotated[str, typer.Option(help="The model to try, if not that of its first agent.")] = "",
    as_json: JsonOption = False,
) -> None:
    """Make one small streamed call with a tool, and say what works. Exits with 1 if something fails.

    Example: dsh-a2a provider test claude --model claude-sonnet-4-6
    """
    reply = call(providers.test, name, model)
    if as_json:
        output.print_json(reply)
    else:
        for each in reply.checks:
            output.finding(each.check, each.result, each.detail)
        if reply.models:
            more = f", and {left} more (see --json)" if (left := len(reply.models) - _SHOWN_MODELS) > 0 else ""
            output.finding("models", "ok", ", ".join(reply.models[:_SHOWN_MODELS]) + more)
    if not reply.ok:
        raise typer.Exit(1)
