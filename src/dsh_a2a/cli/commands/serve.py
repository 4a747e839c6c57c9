"""`dsh-a2a serve`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from dsh_a2a.cli.options import ConfigOption, HomeOption

if TYPE_CHECKING:
    from dsh_a2a.config.edit.first_start import FirstStart
    from dsh_a2a.config.reload import Config
    from dsh_a2a.interfaces import Problem


def command(
    home: HomeOption = None,
    config: ConfigOption = None,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Listen here, whatever the config says.")] = "",
    demo: Annotated[bool, typer.Option("--demo", help="Run DSH on a built-in scripted model; needs no key.")] = False,
    hide_token: Annotated[
        bool, typer.Option("--hide-token", help="Do not print the first peer's token, as the output goes to a log.")
    ] = False,
) -> None:
    """Publish the agents. The first start creates the home, a config and a peer.

    SIGTERM or Ctrl-C pauses DSH tasks and gives running work shutdownGraceMs to finish. A second one stops it at once.

    Example: dsh-a2a serve --demo
    """
    from dsh_a2a.cli import event_loop
    from dsh_a2a.config.edit.first_start import prepare
    from dsh_a2a.config.errors import ConfigError
    from dsh_a2a.config.home import Home
    from dsh_a2a.config.reload import Config
    from dsh_a2a.dsh.validation import lack_of_tools
    from dsh_a2a.logs import unblock_output
    from dsh_a2a.net.addresses import split_address

    try:
        split_address(listen or "127.0.0.1:0")
    except ValueError:
        raise typer.BadParameter("Write HOST:PORT, such as 127.0.0.1:9900.", param_hint="--listen") from None
    place = Home.locate(home, config)
    named_by = "--config" if config else "DSH_A2A_CONFIG"
    if (config or os.environ.get(named_by)) and not place.config_file.exists():
        raise ConfigError(f"{place.config_file} does not exist. Check {named_by}, or leave it out to have one made.")
    unblock_output()
    first = prepare(place)
    if first:
        # Now, since the start may yet fail, and the next one will not be the first.
        print(f"Created {place.config_file}, with the agent `default` and the peer `{first.peer}`.")
        if hide_token or _prints_to_journal():
            print(f"Its token is kept out of the log. Get one with `dsh-a2a peer rotate {first.peer}`.", flush=True)
            first = None
        else:
            print(f"The peer's token, shown only this once: {first.token}\n", flush=True)
    settings = Config(place, listen=listen, serving=True)
    toolless = (lack_of_tools(name, agent) for name, agent in settings.current().settings.agents.items())
    for warning in (*filter(None, toolless), *settings.warnings):
        print(f"Warning: {warning}", file=sys.stderr, flush=True)
    event_loop.run(_serve(settings, first, demo))


def _prints_to_journal() -> bool:
    """systemd names the journal's stream by device and inode, since a shell that it started inherits the variable."""
    stream = os.fstat(sys.stdout.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


async def _serve(config: "Config", first: "FirstStart | None", demo: bool) -> None:
    import asyncio
    import signal

    from dsh_a2a.app import replica, tune
    from dsh_a2a.cli import malloc
    from dsh_a2a.logs import Log

    log = Log(lambda text: config.latest.redactor(True).clean(text))
    log.install()
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    signals = (signal.SIGTERM, signal.SIGINT)
    for number in signals:
        loop.add_signal_handler(number, stopping.set)
    try:
        async with malloc.tuned(), replica(config, log, demo=demo) as running:
            tune()
            print(_greeting(config, running.addresses, await running.engine.checks.review(), first, demo), flush=True)
            await stopping.wait()
            for number in signals:
                loop.add_signal_handler(number, running.engine.end_grace)
            print("Stopping once running tasks have paused or ended. Press Ctrl-C again to stop them.", flush=True)
    finally:
        log.finish()
    if running.engine.scheduler.drivers:
        # An executor that swallows every cancellation would keep the loop from ever closing.
        os._exit(1)


def _greeting(
    config: "Config",
    addresses: dict[str, str],
    problems: dict[str, list["Problem"]],
    first: "FirstStart | None",
    demo: bool,
) -> str:
    import json
    import shlex

    from dsh_a2a.server.endpoints import endpoint

    settings, url = config.current().settings, addresses["url"]
    host = url.partition("://")[2]
    endpoints = {
        name: endpoint(settings, name, host, is_secure=settings.tls is not None) + "/"
        for name, agent in settings.agents.items()
        if agent.enabled
    }
    lines = [f"Card of {name}: {address}agent-card.json" for name, address in endpoints.items()]
    if not endpoints:
        lines.append("No agent is enabled. Add one with `dsh-a2a agent add NAME --peer NAME`.")
    elif first or demo:
        # A demo often follows a first start that showed the token and had no model key.
        token, advice = (first.token, "") if first else ("TOKEN", ", with a peer's token for TOKEN")
        message = {"messageId": "hello-1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}})
        headers = ["-H", f"Authorization: Bearer {token}", "-H", "Content-Type: application/json"]
        lines.append(
            f"Try it{advice}:\n  {shlex.join(['curl', '-s', next(iter(endpoints.values())), *headers, '-d', body])}"
        )
    for name, found in problems.items():
        lines.append(f"The agent {name} takes no task until this is mended, which needs no restart:")
        lines += [f"  {line}" for problem in found for line in problem.detail.splitlines()]
    if demo:
        lines.append("Demo: DSH and its jail are real, and the model's replies are scripted.")
    lines.append(f"Panel: run `dsh-a2a panel`, which signs you in at {addresses['adminUrl']}")
    if "metricsUrl" in addresses:
        lines.append(f"Metrics at {addresses['metricsUrl']}")
    if "grpc" in addresses:
        lines.append(f"gRPC on {addresses['grpc']}")
    return "\n".join([*lines, f"Listening on {url}"])
