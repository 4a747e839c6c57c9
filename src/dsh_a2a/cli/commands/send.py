"""`dsh-a2a send`: the options. `send_runner` does the work, and is loaded only when there is some."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def command(
    target: Annotated[str, typer.Argument(metavar="URL|REMOTE", help="An agent's URL, or a remote in the config.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The message, or - to read it from stdin.")],
    file: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", exists=True, dir_okay=False, help="Attach a file. Repeatable.")
    ] = None,
    context: Annotated[str, typer.Option(metavar="ID", help="Continue this conversation.")] = "",
    task: Annotated[str, typer.Option(metavar="ID", help="Answer this task's question.")] = "",
    skill: Annotated[str, typer.Option(metavar="ID", help="Ask for this skill.")] = "",
    ref: Annotated[str, typer.Option("--ref", metavar="REF", help="Begin from this branch, tag or commit.")] = "",
    token_env: Annotated[str, typer.Option(metavar="NAME", help="The credential to send as a bearer token.")] = "",
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="ORIGIN", help="Trust another origin that the card names. Repeatable.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Where files go. Default: ./remote-files.")
    ] = None,
    stream: Annotated[
        bool | None,
        typer.Option(
            "--stream/--no-stream",
            help="Print as it comes even into a pipe (with --json, one frame a line), or ask the agent for no stream.",
            show_default=False,
        ),
    ] = None,
    json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Send a message to any A2A agent, and print its answer. Ctrl-C cancels the task.

    Exit status: 0 completed, 1 failed, 2 no result, 3 needs an answer, 4 needs authorization, 5 rejected, 6 canceled.

    Example: dsh-a2a send http://127.0.0.1:9900 "Review this." --file patch.diff --token-env A2A_PEER_ALICE
    """
    from dsh_a2a.cli.send_runner import SendOptions, run
    from dsh_a2a.config.home import Home

    options = SendOptions(
        target=target,
        text=text,
        files=file or [],
        context=context,
        task=task,
        skill=skill,
        ref=ref,
        token_env=token_env,
        allow_origins=allow_origin or [],
        save=save or (None if json else Path("remote-files")),
        streaming=stream is not False,
        live=sys.stdout.isatty() and not json if stream is None else stream,
        json=json,
    )
    raise typer.Exit(run(options, Home.locate(home, config)))
