"""`dsh-a2a presets`."""

from typing import Annotated

import typer

from dsh_a2a.admin.operations import agents
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, admin_command
from dsh_a2a.cli.options import JsonOption


@admin_command
def command(
    call: AdminCall,
    preset: Annotated[str, typer.Argument(metavar="PRESET", help="List this one's skills instead.")] = "",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Count this agent's patches and skill folders too.")] = "",
    as_json: JsonOption = False,
) -> None:
    """List the DSH presets that an agent can use, or the skills that one would put on a card.

    Example: dsh-a2a presets standard
    """
    reply = call(agents.skills, name=preset, agent=agent) if preset else call(agents.presets, agent=agent)
    if as_json:
        output.print_json(reply)
    elif isinstance(reply, agents.Skills):
        rows = [(skill.id, output.brief(skill.description)) for skill in reply.skills]
        output.table(("skill", "description"), rows, "It has no skills, so its card lists the one skill `chat`.")
    else:
        presets = [(each.id, each.source, output.brief(each.description)) for each in reply.presets]
        output.table(("preset", "source", "description"), presets)
