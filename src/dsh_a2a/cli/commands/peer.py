"""`dsh-a2a peer`."""

from typing import Annotated

import typer

from dsh_a2a.admin.operations import peers
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AdminCall, AdoptOption, PurgeOption, SetOption, UnsetOption, admin_command
from dsh_a2a.cli.options import JsonOption

app = typer.Typer(help="List and change who may call your agents. These commands work while the server is down.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The peer's name.")]


@app.command("list")
@admin_command
def every(call: AdminCall, as_json: JsonOption = False) -> None:
    """List the peers. Only a running server knows when each was last seen.

    Example: dsh-a2a peer list
    """
    reply = call(peers.every)
    if as_json:
        return output.print_json(reply)
    rows = [
        (
            peer.name,
            output.switch(peer.enabled),
            peer.auth if peer.has_token or peer.auth == "jwt" else "token not set",
            "unknown" if peer.tasks is None else output.moment(peer.last_seen) or "never",
            peer.agents,
        )
        for peer in reply.peers
    ]
    headings = ("name", "state", "credential", "last seen", "agents")
    output.table(headings, rows, "There are no peers. Add one with `dsh-a2a peer add NAME`.")


@app.command()
@admin_command
def add(
    call: AdminCall,
    name: Name,
    agents: Annotated[
        list[str] | None, typer.Option("--agent", metavar="NAME", help="An agent that is to trust it. Repeatable.")
    ] = None,
    adopt: AdoptOption = False,
    purge: PurgeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add a peer, and show its token once. It also reaches every agent that has no trustedPeers list.

    Example: dsh-a2a peer add alice --agent reviewer
    """
    reply = admin_calls.add_named(
        lambda stored: call(peers.add, name=name, agents=tuple(agents or ()), stored=stored), adopt=adopt, purge=purge
    )
    _show_token(f"Added the peer {name}.", reply, as_json)


@app.command()
@admin_command
def edit(
    call: AdminCall,
    name: Name,
    tokens_per_day: Annotated[
        str | None, typer.Option(metavar="N", help="Its budget of model tokens, over all agents. 0 means no limit.")
    ] = None,
    cost_per_month: Annotated[
        str | None, typer.Option(metavar="AMOUNT", help="Its budget of money, over all agents. 0 means no limit.")
    ] = None,
    assignments: SetOption = None,
    unset: UnsetOption = None,
) -> None:
    """Change a peer's budget or other settings. A budget holds at once, also for running tasks.

    Example: dsh-a2a peer edit bob --tokens-per-day 2000000 --cost-per-month 50
    """
    budget = {"tokensPerDay": tokens_per_day, "costPerMonth": cost_per_month}
    named = [f"budget.{key}={value}" for key, value in budget.items() if value is not None]
    if not (settings := admin_calls.settings({}, [*named, *(assignments or ())], unset)):
        raise typer.BadParameter("Name something to change, such as --tokens-per-day 2000000.")
    reply = call(peers.edit, name=name, settings=settings)
    output.say("\n".join([f"Changed the peer {name}.", *reply.notices]))


@app.command()
@admin_command
def rotate(call: AdminCall, name: Name, as_json: JsonOption = False) -> None:
    """Give a peer a new token, and show it once. The old one stops working at once.

    Example: dsh-a2a peer rotate alice
    """
    _show_token(f"The old token of {name} no longer works.", call(peers.rotate, name=name), as_json)


@app.command()
@admin_command
def remove(call: AdminCall, name: Name) -> None:
    """Revoke a peer at once, and cancel its unfinished tasks. Its history and workspaces stay.

    Example: dsh-a2a peer remove alice
    """
    call(peers.remove, name=name)
    output.say(f"Revoked the peer {name}. Its unfinished tasks are cancelled; its history and workspaces stay.")


def _show_token(outcome: str, reply: peers.IssuedToken, as_json: bool) -> None:
    if as_json:
        return output.print_json(reply)
    output.say(f"{outcome}\nIts token, shown only this once: {reply.token}")
    if reply.agents is None:
        output.say("The config has an error, so the agents that it reaches are not known. Run `dsh-a2a doctor`.")
    elif reply.agents:
        output.say(f"It reaches: {', '.join(reply.agents)}")
    else:
        output.say("It reaches no agent yet. Name it with --peer in `dsh-a2a agent add` or `agent edit`.")
