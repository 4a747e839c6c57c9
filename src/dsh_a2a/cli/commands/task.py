"""`dsh-a2a task`."""

import json
import sys
from typing import Annotated, Any

import typer

from dsh_a2a.admin.operations import tasks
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

app = typer.Typer(help="List, read, cancel, approve and delete any peer's tasks. These need the running server.")

TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
ApprovalId = Annotated[
    str, typer.Option("--approval", metavar="ID", help="Only if this is the call that waits. See `task get`.")
]


@app.command("list")
@admin_command
def page(
    call: AdminCall,
    search: Annotated[
        str, typer.Option(metavar="WORDS", help="Only those that were asked these words, or that have this short id.")
    ] = "",
    agent: AgentFilter = "",
    peer: PeerFilter = "",
    context: Annotated[str, typer.Option(metavar="ID", help="Only those with this contextId.")] = "",
    state: Annotated[
        list[str] | None,
        typer.Option(
            "--state", metavar="STATE", help="Only in this state, such as failed or auth-required. Repeatable."
        ),
    ] = None,
    since: SinceOption = None,
    until: UntilOption = None,
    push_failing: Annotated[bool, typer.Option("--push-failing", help="Only those with a failing webhook.")] = False,
    limit: LimitOption = 20,
    cursor: CursorOption = "",
    as_json: JsonOption = False,
) -> None:
    """List tasks, last changed first.

    Example: dsh-a2a task list --agent reviewer --state failed --since 2h
    """
    reply = call(
        tasks.page,
        search=search,
        agent=agent,
        peer=peer,
        context=context,
        state=",".join(state or ()),
        since=admin_calls.time_of(since),
        until=admin_calls.time_of(until),
        push="failing" if push_failing else "",
        limit=limit,
        cursor=cursor,
    )
    if as_json:
        return output.print_json(reply)
    print_tasks(reply.tasks)
    output.more(reply.next)


@app.command()
@admin_command
def get(call: AdminCall, task_id: TaskId, as_json: JsonOption = False) -> None:
    """Show a task: its messages, timeline, cause of failure, DSH session, webhooks and any call that waits for you.

    Example: dsh-a2a task get 01a2d69e-2ee3-769a-8c71-f50883408d5d
    """
    task = call(tasks.get, id=task_id)
    if as_json:
        return output.print_json(task)
    output.fields(
        {
            "Task": task.id,
            "State": output.state(task.state),
            "Cause": task.cause,
            "Status": None if task.cause else task.status_text or None,
            "Agent": task.agent,
            "Peer": task.peer,
            "Context": task.context_id,
            "Session": task.session,
            "Skill": task.skill,
            "Created": output.moment(task.created),
            "Took": output.duration(task.duration_ms),
            "Tokens": task.tokens,
            "Cost": (task.cost or "unknown") if task.tokens else None,
            "Trace": task.traceparent,
        }
    )
    _print_content(task.task or {})
    if task.clipped:
        output.say(
            "\nOf a very long text, only the start is shown. The task's page in the panel can download it whole."
        )
    output.say()
    entries = [(output.moment(entry.at), entry.kind, _detail(entry)) for entry in task.timeline]
    if omitted := task.timeline_omitted:
        entries.insert(1, ("…", "…", f"Entries left out here: {omitted:,}. The task's page in the panel has them."))
    output.table(("time", "event", "detail"), entries)
    if hooks := [(hook.origin, hook.status, hook.attempts, hook.error) for hook in task.webhooks]:
        output.say()
        output.table(("webhook", "status", "failures", "error"), hooks)
    if approval := task.approval:
        output.say()
        _print_call(approval)
        output.say(f"Allow it with: dsh-a2a task approve {task.id} --approval {approval.id}")


@app.command()
@admin_command
def cancel(call: AdminCall, task_id: TaskId) -> None:
    """Cancel a task, and wait until its work has stopped. Exits with 1 if it had already ended otherwise.

    Example: dsh-a2a task cancel 01a2d69e-2ee3-769a-8c71-f50883408d5d
    """
    output.say(f"Canceled the task {call(tasks.cancel, id=task_id).id}.")


@app.command()
@admin_command
def approve(call: AdminCall, task_id: TaskId, approval: ApprovalId = "") -> None:
    """Allow the tool call that a task waits for. It can then do anything that the agent's jail allows.

    In a terminal, without --approval, it shows the call and asks first.

    Example: dsh-a2a task approve 01a2d69e-2ee3-769a-8c71-f50883408d5d
    """
    if not approval and sys.stdin.isatty() and (waiting := call(tasks.get, id=task_id).approval):
        _print_call(waiting)
        typer.confirm("Allow it?", abort=True)
        approval = waiting.id
    output.say(f"Approved the call of {call(tasks.approve, id=task_id, approval_id=approval).tool}.")


@app.command()
@admin_command
def deny(call: AdminCall, task_id: TaskId, approval: ApprovalId = "") -> None:
    """Refuse the tool call that a task waits for. The agent is told, and carries on.

    Example: dsh-a2a task deny 01a2d69e-2ee3-769a-8c71-f50883408d5d
    """
    output.say(f"Denied the call of {call(tasks.deny, id=task_id, approval_id=approval).tool}.")


@app.command()
@admin_command
def delete(
    call: AdminCall,
    agent: Annotated[str, typer.Option("--agent", metavar="NAME", help="The agent.")],
    peer: Annotated[str, typer.Option("--peer", metavar="NAME", help="The peer.")],
    until: Annotated[
        str, typer.Option("--until", metavar="TIME", help="Those that had ended by then: 30d, 2027-01-02, or 0s.")
    ],
) -> None:
    """Delete, for good, one peer's finished tasks with their files, and each conversation that is left empty.

    A conversation goes with its history and its own folder. This makes room in the peer's disk quota. In a terminal it
    asks first.

    Example: dsh-a2a task delete --agent reviewer --peer alice --until 30d
    """
    end = admin_calls.time_of(until)
    if sys.stdin.isatty():
        typer.confirm(f"Delete {peer}'s tasks with {agent} that had ended by {output.moment(end)}?", abort=True)
    output.say(f"Tasks deleted: {call(tasks.delete, agent=agent, peer=peer, until=end).tasks:,}.")


def print_tasks(listed: list[tasks.TaskRow]) -> None:
    rows = [
        (
            task.id,
            output.state(task.state),
            task.agent,
            task.peer,
            output.moment(task.updated),
            output.duration(task.duration_ms),
            output.brief(task.asked),
            output.brief(task.status_text),
        )
        for task in listed
    ]
    output.table(("id", "state", "agent", "peer", "changed", "took", "asked", "status"), rows, "No task matches.")


def _print_content(task: dict[str, Any]) -> None:
    senders = {"ROLE_USER": "From the peer:", "ROLE_AGENT": "From the agent:"}
    messages = [(senders.get(each.get("role"), "Message:"), each) for each in task.get("history", ())]
    artifacts = [("Artifact:", each) for each in task.get("artifacts", ()) if each.get("parts") != [{"text": ""}]]
    for heading, holder in [*messages, *artifacts]:
        output.say(f"\n{heading}")
        for part in holder.get("parts", ()):
            output.quote(part["text"] if "text" in part else json.dumps(part, ensure_ascii=False))


def _print_call(approval: tasks.PendingApproval) -> None:
    """Whole: what is cut off could be the part that matters."""
    output.fields({"Waiting to call": approval.tool})
    if approval.arguments is not None:
        output.quote(json.dumps(approval.arguments, indent=2, ensure_ascii=False))


def _detail(entry: tasks.TimelineEntry) -> str | None:
    match entry.detail:
        case {"state": str(state)}:
            return output.state(state)
        case {"tool": tool, "withdrawn": True}:
            return f"{tool}: withdrawn before a decision"
        case {"tool": tool, "allowed": allowed, "answered": answered}:
            return f"{tool}: {'approved' if allowed else 'denied' if answered else 'not answered'}"
        case {"tool": tool, "arguments": arguments, **rest}:
            return output.brief(f"{tool} {rest.get('reason') or arguments}")
        case {"tool": tool, "output": printed}:
            return output.brief(f"{tool} {printed}")
        case {"session": _, "output": str(said)}:
            return output.brief(said)
        case {"message": str(message)}:
            return message
    return output.brief(json.dumps(entry.detail, ensure_ascii=False)) if entry.detail else None
