"""What `doctor` finds, as the running server sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dsh_a2a.admin.operation import Reply, operation
from dsh_a2a.dsh.finding import Result

from . import status

if TYPE_CHECKING:
    from dsh_a2a.admin.context import AdminContext


class Check(Reply):
    check: str
    result: Result
    detail: str
    about: str


class Report(Reply):
    checks: list[Check]
    complete: bool  # false while a slow check has yet to end for the first time


@operation("GET", "/api/doctor")
async def latest(admin: AdminContext) -> Report:
    return await _report(admin, anew=False)


@operation("POST", "/api/doctor")
async def run(admin: AdminContext) -> Report:
    return await _report(admin, anew=True)


async def _report(admin: AdminContext, *, anew: bool) -> Report:
    from dsh_a2a.admin.doctor.report import with_server
    from dsh_a2a.admin.doctor.running import Running
    from dsh_a2a.sandbox.interface import Probe

    server, state = admin.running, await status.get.function(admin)
    running = Running(
        ready=state.ready,
        demo=state.demo,
        addresses=server.addresses,
        sandbox=Probe(state.sandbox.works, state.sandbox.reason),
        store_kind=state.store.kind,
        store_failure=state.store.failure,
        stuck_webhooks=state.push.failing + state.push.abandoned,
        mcp_servers=await server.mcp_catalog.tried_now() if anew else [*server.mcp_catalog.servers().values()],
        remotes=server.directory.statuses(),
        checks=admin.engine.checks,
        slow_checks=server.slow_checks,
    )
    findings = await with_server(admin.config, running, anew=anew)
    return Report([Check(*each) for each in findings], server.slow_checks.is_complete)
