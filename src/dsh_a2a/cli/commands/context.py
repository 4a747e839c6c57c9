"""`dsh-a2a context`."""

from typing import Annotated

import typer

from dsh_a2a.admin.operations import contexts
from dsh_a2a.cli import admin_calls, output
from dsh_a2a.cli.admin_calls import (
    AdminCall,
    AgentFilter,
    CursorOption,
    LimitOption,
    PeerFilter,
    SinceOption,
    UntilOption,
    admin_command,
)
from dsh_a2a.cli.options import JsonOption

from .task import print_tasks

app = typer.Typer(help="List, read, close and delete any peer's conversations. These need the running server.")

Id = Annotated[str, typer.Argument(metavar="ID", help="The contextId, or the id of any task in the context.")]


@app.command("list")
@admin_command
def page(
    call: AdminCall,
    agent: AgentFilter = "",
    peer: PeerFilter = "",
    since: SinceOption = None,
    until: UntilOption = None,
    limit: LimitOption = 20,
    cursor: CursorOption = "",
    as_json: JsonOption = False,
) -> None:
    """List contexts, last changed first.

    Example: dsh-a2a context list --peer alice
    """
    start, end = admin_calls.time_of(since), admin_calls.time_of(until)
    reply = call(contexts.page, agent=agent, peer=peer, since=start, until=end, limit=limit, cursor=cursor)
    if as_json:
        return output.print_json(reply)
    rows = [
        (
            each.agent,
            each.peer,
            each.tasks,
            each.open_tasks,
            output.moment(each.updated),
            each.last_task,
            output.brief(each.id),
        )
        for each in reply.contexts
    ]
    output.table(("agent", "peer", "tasks", "open", "changed", "last task", "id"), rows, "No context matches.")
    output.more(reply.next)


@app.command()
@admin_command
def show(
    call: AdminCall, name: Id, agent: AgentFilter = "", peer: PeerFilter = "", as_json: JsonOption = False
) -> None:
    """Show a context, with its DSH session and its latest tasks.

    Example: dsh-a2a context show release-notes --peer alice
    """
    context = call(contexts.get, id=name, agent=agent, peer=peer)
    if as_json:
        return output.print_json(context)
    output.fields(
        {
            "Context": context.id,
            "Agent": context.agent,
            "Peer": context.peer,
            "Turns": context.turns,
            "Tasks": f"{context.tasks:,}, of which {context.open_tasks} open",
            "Changed": output.moment(context.updated),
            "Session": context.session,
            "Folder": context.folder,
            "In memory": context.resident if context.session else None,
        }
    )
    output.say()
    print_tasks(context.latest)


@app.command()
@admin_command
def cancel(call: AdminCall, name: Id, agent: AgentFilter = "", peer: PeerFilter = "") -> None:
    """Cancel a context's running, queued and waiting tasks.

    Example: dsh-a2a context cancel release-notes --peer alice
    """
    _report(call(contexts.cancel, id=name, agent=agent, peer=peer))


@app.command()
@admin_command
def close(call: AdminCall, name: Id, agent: AgentFilter = "", peer: PeerFilter = "") -> None:
    """Cancel a context's tasks and release its session. A later message still finds its history.

    Example: dsh-a2a context close release-notes --peer alice
    """
    _report(call(contexts.close, id=name, agent=agent, peer=peer))
    output.say("Closed the context.")


@app.command()
@admin_command
def delete(call: AdminCall, name: Id, agent: AgentFilter = "", peer: PeerFilter = "") -> None:
    """Cancel a context's tasks, and delete them for good with their files, its history and its own folder.

    Example: dsh-a2a context delete release-notes --peer alice
    """
    reply = call(contexts.delete, id=name, agent=agent, peer=peer)
    output.say(f"Deleted the context of {reply.peer} with the agent {reply.agent}. Tasks deleted: {reply.tasks:,}.")


def _report(reply: contexts.Stopped) -> None:
    rows = [(task.id, output.state(task.state)) for task in reply.tasks]
    output.table(("task", "state"), rows, "It had no open task.")
