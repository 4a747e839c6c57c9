"""`dsh-a2a panel`."""

import os
import sys
from typing import Annotated

import typer

from dsh_a2a.admin.operations import sign_in
from dsh_a2a.cli import output
from dsh_a2a.cli.admin_calls import AdminCall, admin_command


@admin_command
def command(
    call: AdminCall, no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False
) -> None:
    """Open the web panel, signed in. The link works once, for two minutes.

    From another machine, forward the admin port first: ssh -L 9901:127.0.0.1:9901 HOST

    Example: dsh-a2a panel
    """
    import webbrowser

    url = call(sign_in.new_code).url
    output.note("This link signs you in. It works once, for two minutes.")
    output.say(url)
    # With no display, `webbrowser` would start a text browser, which cannot run the page.
    has_browser = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if has_browser and not no_browser:
        webbrowser.open(url)
