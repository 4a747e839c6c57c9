"""`dsh-a2a doctor`."""

import typer

from dsh_a2a.admin.client import AdminClient
from dsh_a2a.admin.errors import AdminError
from dsh_a2a.admin.operations import doctor, status
from dsh_a2a.cli import output
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption
from dsh_a2a.config.home import Home
from dsh_a2a.dsh.finding import Finding


def command(as_json: JsonOption = False, home: HomeOption = None, config: ConfigOption = None) -> None:
    """Check the config, DSH, the jail, the model key, the store, the ports and TLS, and say how to mend each.

    It also tries each repository, service and MCP server, but calls no model and no remote.
    Exits with 1 if a check fails; a warning is not a failure.

    Example: dsh-a2a doctor
    """
    findings = _diagnose(Home.locate(home, config))
    if as_json:
        output.print_json({"checks": [finding._asdict() for finding in findings]})
    for finding in () if as_json else findings:
        output.finding(finding.check, finding.result, finding.detail)
    if any(finding.result == "fail" for finding in findings):
        raise typer.Exit(1)


def _diagnose(home: Home) -> list[Finding]:
    client = AdminClient(home)
    try:
        client.call(status.ping)
    except AdminError as error:
        import asyncio

        from dsh_a2a.admin.doctor.report import without_server

        return [*asyncio.run(without_server(home)), Finding("server", "skip", str(error))]
    return [Finding(each.check, each.result, each.detail, each.about) for each in client.call(doctor.run).checks]
