"""`dsh-a2a key`."""

import json
from typing import Annotated

import typer

from dsh_a2a.admin.operations import settings
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, admin_command
from dsh_a2a.cli.options import JsonOption

app = typer.Typer(help="Rotate the key that signs cards. This needs the running server.")


@app.command()
@admin_command
def rotate(
    call: AdminCall,
    revoke: Annotated[bool, typer.Option("--revoke", help="Drop the older keys at once, as for a leak.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make a new key, for every replica. The old one signs beside it for 7 days, so that callers can move their pins.

    Example: dsh-a2a key rotate
    """
    reply = call(settings.rotate_key, revoke=revoke)
    if as_json:
        return output.print_json(reply)
    output.say(f"Cards are now signed with the key {reply.key_id}." + " The older keys are gone." * revoke)
    output.say(f"Its public half, for callers to pin:\n{json.dumps(reply.keys[0])}")
