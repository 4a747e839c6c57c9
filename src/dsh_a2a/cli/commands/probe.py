"""`dsh-a2a probe`: the options. `probe_runner` does the work, and is loaded only when there is some."""

from typing import Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption, JsonOption


def _text(help: str, metavar: str = "TEXT") -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar=metavar, help=help, show_default=False)
    return option


def command(
    url: Annotated[str, typer.Argument(metavar="URL", help="An agent's origin, endpoint or card.")],
    token_env: Annotated[str, _text("The environment variable or credential that holds the token.", "NAME")] = "",
    second_token_env: Annotated[str, _text("The same for another peer, who must not see our tasks.", "NAME")] = "",
    token_stdin: Annotated[
        bool, typer.Option("--token-stdin", help="Read the token from stdin, and any second one from the next line.")
    ] = False,
    api_key_header: Annotated[str, _text("Send tokens in this header. Default: as the card says.", "NAME")] = "",
    allow_origin: Annotated[
        list[str] | None, _text("Another origin that the card names, to probe with the tokens. Repeatable.", "ORIGIN")
    ] = None,
    only: Annotated[list[str] | None, _text("Run only this group of checks. Repeatable.", "GROUP")] = None,
    binding: Annotated[str, _text("Probe only JSONRPC or HTTP+JSON.", "NAME")] = "",
    text: Annotated[str, _text("A message that the agent answers quickly.")] = "",
    slow_text: Annotated[str, _text("A message that keeps it busy for a few seconds.")] = "",
    ask_text: Annotated[str, _text("A message that makes it ask a question.")] = "",
    webhook: Annotated[str, _text("Listen here for push notifications. Port 0 is any.", "HOST:PORT")] = "",
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, max=3600, help="The limit for one check.")] = 120,
    json: JsonOption = False,
    home: HomeOption = None,
    config: ConfigOption = None,
) -> None:
    """Check that a server keeps to A2A 1.0. It sends the agent about 20 short messages on each binding.

    Exit status: 0 no check failed, 1 a check failed, 2 the agent is out of reach, needs a token, or an option is wrong.

    Example: dsh-a2a probe http://127.0.0.1:9900 --token-env A2A_PEER_ALICE
    """
    from dsh_a2a.cli.probe_runner import TokenSources, run
    from dsh_a2a.config.home import Home
    from dsh_a2a.probe.target import SLOW_TEXT, TEXT, Options

    options = Options(
        url=url,
        api_key_header=api_key_header,
        allow_origins=allow_origin or [],
        groups=only or [],
        binding=binding.upper(),
        text=text or TEXT,
        slow_text=slow_text or SLOW_TEXT,
        ask_text=ask_text,
        webhook=webhook,
        timeout=timeout,
    )
    sources = TokenSources(token_env, second_token_env, token_stdin, Home.locate(home, config))
    raise typer.Exit(run(options, sources, as_json=json))
