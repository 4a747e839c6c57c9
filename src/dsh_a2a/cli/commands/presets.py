"""`dsh-a2a presets`."""

from typing import Annotated

import typer

from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import admin
from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def command(
    preset: Annotated[str | None, typer.Argument(metavar="PRESET", help="List this one's skills instead.")] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Count this agent's patches and skill folders too.")
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """List the DSH presets that an agent can use, or the skills that one would put on a card.

    Example: dsh-a2a presets standard
    """
    call = admin(home, config)
    reply = call("agents.skills", name=preset, agent=agent) if preset else call("agents.presets", agent=agent)
    if as_json:
        output.print_json(reply)
    elif preset:
        rows = [(skill["id"], output.brief(skill["description"])) for skill in reply["skills"]]
        output.table(("skill", "description"), rows, "It has no skills, so its card lists the one skill `chat`.")
    else:
        presets = [(each["id"], each["source"], output.brief(each["description"])) for each in reply["presets"]]
        output.table(("preset", "source", "description"), presets)
