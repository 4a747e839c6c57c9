"""`dsh-a2a status`."""

import typer
from msgspec.structs import asdict

from dsh_a2a.admin.operations.status import Status
from dsh_a2a.admin.operations.status import get as get_status
from dsh_a2a.admin.resources import PeerResources
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, admin_command
from dsh_a2a.cli.options import JsonOption


@admin_command
def command(call: AdminCall, as_json: JsonOption = False) -> None:
    """Show what the running server is doing. Exits with 1 if there is none, or if it is not ready.

    Example: dsh-a2a status
    """
    status = call(get_status)
    (output.print_json if as_json else _show)(status)
    if not status.ready:
        raise typer.Exit(1)


def _resource_row(used: PeerResources) -> list[str | None]:
    cpu = [f"{used.cpu_cores:.0%}", output.duration(int(used.cpu_seconds * 1000))]
    return [used.peer, output.size(used.memory_bytes), *cpu, output.size(used.disk_bytes)]


def _show(status: Status) -> None:
    store, config, sandbox = status.store, status.config, status.sandbox
    sessions = sum(len(runtime.sessions) for runtime in status.runtimes)
    limit = output.size(status.capacity.max_memory_bytes or None) or "none"
    output.fields(
        {
            "Server": f"{'ready' if status.ready else 'not ready'}, version {status.version}" + ", demo" * status.demo,
            "Started": output.moment(status.started),
            "Listening": status.url,
            "gRPC": status.grpc,
            "Admin": status.admin_url,
            "Config": status.config_file,
            "Configured": [
                f"{count} {kind[:-1] if count == 1 else kind}" for kind, count in asdict(status.counts).items()
            ],
            "Store": f"{store.kind}, failing: {store.failure}" if store.failure else store.kind,
            "Replicas": [each.name for each in status.replicas] if store.kind != "sqlite" and status.replicas else None,
            "Sandbox": "works" if sandbox.works else sandbox.reason,
            "Runtimes": f"{len(status.runtimes)} (sessions: {sessions}, tasks waiting for one: {status.waiting})",
            "Runtime memory": f"{output.size(status.capacity.memory_bytes)} (limit: {limit})",
            "Spares": [each.agent + " (booting)" * (not each.ready) for each in status.spares] or None,
            "Tasks": output.states(status.tasks) or ("unknown" if store.failure else "none"),
            "Webhooks": [f"{count:,} {kind}" for kind, count in asdict(status.push).items() if count] or None,
        }
    )
    if status.resources:
        output.say()
        output.table(["peer", "memory", "cpu", "cpu time", "disk"], map(_resource_row, status.resources))
    if config.error:
        output.say(f"\nThe newest edit was refused, and the last good settings stay.\n{config.error}")
    for problem in status.problems:
        output.problem(problem.agent, problem.check, problem.detail)
    if config.needs_restart:
        output.say(f"\nThese wait for a restart: {', '.join(config.needs_restart)}")
    for warning in config.warnings:
        output.say(f"\nWarning: {warning}")
    if status.tasks.get("TASK_STATE_AUTH_REQUIRED"):
        output.say("\nSome tasks wait for your approval. See `dsh-a2a task list --state auth-required`.")
