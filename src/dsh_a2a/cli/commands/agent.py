"""`dsh-a2a agent`."""

from typing import Annotated, Any

import typer

from dsh_a2a.admin.operations import agents
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, AdoptOption, PurgeOption, SetOption, UnsetOption, admin_command
from dsh_a2a.cli.options import JsonOption, whole_path

app = typer.Typer(help="List and change the agents that you publish. All but `card` work while the server is down.")


def _list_option(flag: str, what: str, metavar: str = "NAME") -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{what} Repeatable; replaces the list.")


Name = Annotated[str, typer.Argument(metavar="NAME", help="The agent's name, which ends its URL.")]
Peers = Annotated[list[str] | None, _list_option("--peer", "A peer that it trusts.")]
Preset = Annotated[str | None, typer.Option(help="Its DSH preset. See `dsh-a2a presets`.")]
Provider = Annotated[str | None, typer.Option(help="Its model provider.")]
Model = Annotated[str | None, typer.Option(help="Its model.")]
Executor = Annotated[str | None, typer.Option(help="session, subagent, echo or package.module:function.")]
Description = Annotated[str | None, typer.Option(help="What its card says that it does.")]
Instructions = Annotated[str | None, typer.Option(help="Text to add to its preset's system prompt.")]
InstructionsFile = Annotated[str | None, typer.Option(metavar="FILE", help="A file of such text.")]
WebSearch = Annotated[bool | None, typer.Option("--web-search/--no-web-search", help="Whether it may search the web.")]
WorkspaceMode = Annotated[str | None, typer.Option(metavar="MODE", help="per-context, per-peer or shared.")]
Env = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable for its commands. Repeatable.")]
Repositories = Annotated[list[str] | None, _list_option("--repository", "A repository that it works on.")]
Services = Annotated[list[str] | None, _list_option("--service", "A service that its jail may reach.")]
McpServers = Annotated[list[str] | None, _list_option("--mcp-server", "An MCP server whose tools it may call.")]
Mounts = Annotated[list[str] | None, _list_option("--mount", "A folder that its jail may read.", "PATH")]


@app.command("list")
@admin_command
def every(call: AdminCall, as_json: JsonOption = False) -> None:
    """List the agents. With --json, each has all its settings.

    Example: dsh-a2a agent list
    """
    reply = call(agents.every)
    if as_json:
        return output.print_json(reply)
    rows = [
        (
            agent.name,
            "broken" if agent.problems else output.switch(agent.enabled),
            agent.settings["executor"],
            agent.sandbox and agent.settings["preset"],
            agent.sandbox,
            agent.peers + ["(anonymous)"] * agent.settings["anonymous"],
            agent.url,
        )
        for agent in reply.agents
    ]
    headings = ("name", "state", "executor", "preset", "sandbox", "peers", "url")
    output.table(headings, rows, "There are no agents. Add one with `dsh-a2a agent add NAME`.")
    for agent in reply.agents:
        for problem in agent.problems:
            output.problem(agent.name, problem.check, problem.detail)


@app.command()
@admin_command
def add(
    call: AdminCall,
    context: typer.Context,
    name: Name,
    peers: Peers = None,
    preset: Preset = None,
    provider: Provider = None,
    model: Model = None,
    executor: Executor = None,
    description: Description = None,
    instructions: Instructions = None,
    instructions_file: InstructionsFile = None,
    repositories: Repositories = None,
    services: Services = None,
    mcp_servers: McpServers = None,
    web_search: WebSearch = None,
    workspace_mode: WorkspaceMode = None,
    mounts: Mounts = None,
    env: Env = None,
    assignments: SetOption = None,
    adopt: AdoptOption = False,
    purge: PurgeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Publish a new agent. It trusts only the peers that you name.

    Example: dsh-a2a agent add reviewer --peer alice --description "Reviews code." --set maxConcurrentTasks=4
    """
    settings = admin_calls.settings(_named(context.params), assignments)
    reply = admin_calls.add_named(
        lambda stored: call(agents.add, name=name, settings=settings, stored=stored), adopt=adopt, purge=purge
    )
    if as_json:
        return output.print_json(reply)
    output.say(f"Added the agent {name}. Its card: {reply.card_url}")
    advice = f"It trusts no peer yet. Name one with `dsh-a2a agent edit {name} --peer NAME`."
    output.say(f"It trusts: {', '.join(reply.peers)}" if reply.peers else advice)
    for notice in reply.notices:
        output.say(notice)


@app.command()
@admin_command
def edit(
    call: AdminCall,
    context: typer.Context,
    name: Name,
    peers: Peers = None,
    preset: Preset = None,
    provider: Provider = None,
    model: Model = None,
    executor: Executor = None,
    description: Description = None,
    instructions: Instructions = None,
    instructions_file: InstructionsFile = None,
    repositories: Repositories = None,
    services: Services = None,
    mcp_servers: McpServers = None,
    web_search: WebSearch = None,
    workspace_mode: WorkspaceMode = None,
    mounts: Mounts = None,
    env: Env = None,
    assignments: SetOption = None,
    unset: UnsetOption = None,
) -> None:
    """Change an agent's settings. Running tasks keep the old ones.

    Example: dsh-a2a agent edit reviewer --set budget.tokensPerPeerPerDay=2000000 --unset maxConcurrentTasks
    """
    if not (settings := admin_calls.settings(_named(context.params), assignments, unset)):
        raise typer.BadParameter("Name something to change, such as --set maxHops=3.")
    call(agents.edit, name=name, settings=settings)
    output.say(f"Changed the agent {name}." + (f" It now trusts only: {', '.join(peers)}" if peers else ""))


@app.command()
@admin_command
def enable(call: AdminCall, name: Name) -> None:
    """Serve an agent again.

    Example: dsh-a2a agent enable reviewer
    """
    call(agents.edit, name=name, settings={"enabled": True})
    output.say(f"Enabled the agent {name}.")


@app.command()
@admin_command
def disable(call: AdminCall, name: Name) -> None:
    """Have an agent take no new message. Its running tasks finish, and its settings stay.

    Example: dsh-a2a agent disable reviewer
    """
    call(agents.edit, name=name, settings={"enabled": False})
    output.say(f"Disabled the agent {name}.")


@app.command()
@admin_command
def remove(call: AdminCall, name: Name) -> None:
    """Take an agent out of the config, and cancel its unfinished tasks. Its history and workspaces stay.

    Example: dsh-a2a agent remove reviewer
    """
    reply = call(agents.remove, name=name)
    output.say(f"Removed the agent {name}. Its unfinished tasks are cancelled; its history and workspaces stay.")
    for notice in reply.notices:
        output.say(notice)


@app.command()
@admin_command
def card(
    call: AdminCall,
    name: Name,
    extended: Annotated[bool, typer.Option("--extended", help="As an authenticated peer is shown it.")] = False,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = False,
) -> None:
    """Print an agent's card as JSON, as the running server serves it.

    Example: dsh-a2a agent card reviewer
    """
    output.print_json(call(agents.card, name=name, extended=extended))


def _named(given: dict[str, Any]) -> dict[str, object]:
    """The settings that the options of `add` or `edit` stand for. A path starts at the working folder."""
    file = given["instructions_file"]
    named = {
        "executor": given["executor"],
        "preset": given["preset"],
        "provider": given["provider"],
        "model": given["model"],
        "card.description": given["description"],
        "trustedPeers": list(given["peers"] or ()) or None,
        "instructions": given["instructions"],
        "instructionsFile": file and whole_path(file),
        "repositories": list(given["repositories"] or ()) or None,
        "services": list(given["services"] or ()) or None,
        "mcpServers": list(given["mcp_servers"] or ()) or None,
        "webSearch": given["web_search"],
        "isolation.workspaceMode": given["workspace_mode"],
        "isolation.mounts": [whole_path(path) for path in given["mounts"] or ()] or None,
    }
    for assignment in given["env"] or ():
        variable, equals, value = assignment.partition("=")
        if not (equals and variable.isidentifier()):
            raise typer.BadParameter("Write NAME=VALUE, such as JAVA_HOME=/opt/jdk.", param_hint="--env")
        named[f"isolation.env.{variable}"] = value
    return named
