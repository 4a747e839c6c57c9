"""`dsh-a2a context`."""

from typing import Annotated, Any

import typer

from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import AgentFilter, CursorOption, LimitOption, PeerFilter, SinceOption, UntilOption, admin
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption

from .task import print_tasks

app = typer.Typer(help="List, read and close any peer's conversations. These commands need the running server.")

Id = Annotated[str, typer.Argument(metavar="ID", help="The contextId, or the id of any task in the context.")]


@app.command("list")
def page(
    agent: AgentFilter = None,
    peer: PeerFilter = None,
    since: SinceOption = None,
    until: UntilOption = None,
    limit: LimitOption = 20,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """List contexts, last changed first.

    Example: dsh-a2a context list --peer alice
    """
    times = {"since": admin_calls.time_of(since), "until": admin_calls.time_of(until)}
    reply = admin(home, config)("contexts.page", agent=agent, peer=peer, limit=limit, cursor=cursor, **times)
    if as_json:
        return output.print_json(reply)
    rows = [
        (
            *(each[key] for key in ("agent", "peer", "tasks", "openTasks")),
            output.moment(each["updated"]),
            each["lastTask"],
            output.brief(each["id"]),
        )
        for each in reply["contexts"]
    ]
    output.table(("agent", "peer", "tasks", "open", "changed", "last task", "id"), rows, "No context matches.")
    output.more(reply)


@app.command()
def show(
    name: Id,
    agent: AgentFilter = None,
    peer: PeerFilter = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Show a context, with its DSH session and its latest tasks.

    Example: dsh-a2a context show release-notes --peer alice
    """
    context = admin(home, config)("contexts.get", id=name, agent=agent, peer=peer)
    if as_json:
        return output.print_json(context)
    output.fields(
        {
            "Context": context["id"],
            "Agent": context["agent"],
            "Peer": context["peer"],
            "Turns": context["turns"],
            "Tasks": f"{context['tasks']:,}, of which {context['openTasks']} open",
            "Changed": output.moment(context["updated"]),
            "Session": context["session"],
            "In memory": context["resident"] if context["session"] else None,
        }
    )
    output.say()
    print_tasks(context["latest"])


@app.command()
def cancel(
    name: Id, agent: AgentFilter = None, peer: PeerFilter = None, home: HomeOption = None, config: ConfigOption = None
) -> None:
    """Cancel a context's running, queued and waiting tasks.

    Example: dsh-a2a context cancel release-notes --peer alice
    """
    _report(admin(home, config)("contexts.cancel", id=name, agent=agent, peer=peer))


@app.command()
def close(
    name: Id, agent: AgentFilter = None, peer: PeerFilter = None, home: HomeOption = None, config: ConfigOption = None
) -> None:
    """Cancel a context's tasks and release its session. A later message still finds its history.

    Example: dsh-a2a context close release-notes --peer alice
    """
    _report(admin(home, config)("contexts.close", id=name, agent=agent, peer=peer))
    output.say("Closed the context.")


def _report(reply: dict[str, Any]) -> None:
    rows = [(task["id"], output.state(task["state"])) for task in reply["tasks"]]
    output.table(("task", "state"), rows, "It had no open task.")
