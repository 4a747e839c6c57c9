"""`dsh-a2a doctor`."""

import typer

from dsh_a2a.cli import output
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def command(as_json: JsonOption = False, home: HomeOption = None, config: ConfigOption = None) -> None:
    """Check the config, DSH, the jail, the model key, the store and the ports, and say how to mend each.

    It calls no model and no remote. Exits with 1 if a check fails; a warning is not a failure.

    Example: dsh-a2a doctor
    """
    from dsh_a2a.admin.doctor import diagnose
    from dsh_a2a.config.home import Home

    findings = diagnose(Home.locate(home, config))
    if as_json:
        output.print_json({"checks": [finding._asdict() for finding in findings]})
    for finding in () if as_json else findings:
        output.finding(*finding)
    if any(finding.result == "fail" for finding in findings):
        raise typer.Exit(1)
