"""Runs the probe from the command line. Whatever the server said is printed as text, and no token is printed."""

import asyncio
import sys
from collections import Counter
from contextlib import aclosing
from typing import NamedTuple

import typer

from dsh_a2a.client import ClientError
from dsh_a2a.config.credentials import Credentials
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.probe.checks import Result, Verdict
from dsh_a2a.probe.run import probe
from dsh_a2a.probe.target import Options

from . import output

MISMATCH, UNREACHABLE, INTERRUPTED = 1, 2, 130

_MAX_TOKEN_BYTES = 64 << 10
_COLOURS = {Verdict.PASS: "green", Verdict.FAIL: "red", Verdict.WARN: "yellow", Verdict.SKIP: None}


class TokenSources(NamedTuple):
    name: str
    second_name: str
    stdin: bool
    home: Home


def run(options: Options, sources: TokenSources, *, as_json: bool) -> int:
    """Gives the exit status."""
    results: list[Result] = []
    problem = None
    try:
        options.token, options.second_token = _tokens(sources)
        asyncio.run(_collect(options, results, None if as_json else _Listing()))
    except (ClientError, ConfigError) as error:
        problem = str(error)
    except KeyboardInterrupt:
        return INTERRUPTED
    counts = Counter(result.verdict for result in results)
    blocked = [result for result in results if result.blocked]
    if blocked and not problem and not counts[Verdict.FAIL]:
        problem = f"This is not a pass: {len(blocked)} of the checks could not be made. {blocked[0].detail}"
    if as_json:
        report = {"counts": {verdict: counts[verdict] for verdict in Verdict}, "error": problem, "results": results}
        output.print_json(report)
    elif results:
        output.say("\n{} passed, {} failed, {} warned, {} skipped.".format(*(counts[verdict] for verdict in Verdict)))
    if problem:
        output.note(f"Error: {problem}")
        return UNREACHABLE
    return MISMATCH if counts[Verdict.FAIL] else 0


def _tokens(sources: TokenSources) -> tuple[str, str]:
    if sources.stdin and sources.name:
        raise ClientError("Give --token-env or --token-stdin, not both.")
    piped = sys.stdin.buffer.read(_MAX_TOKEN_BYTES).decode("utf-8-sig", "replace").split() if sources.stdin else []
    if sources.stdin and len(piped) not in (1, 2):
        raise ClientError("--token-stdin needs a token on the first line, and at most one more on the second.")
    first, second = [*piped, "", ""][:2]
    return _named(sources.name, sources.home) or first, _named(sources.second_name, sources.home) or second


def _named(name: str, home: Home) -> str:
    token = Credentials(home).load().get(name) if name else ""
    if token is None:
        raise ClientError("The credential that was named has no value. Give a variable's name, not a token.")
    return token


async def _collect(options: Options, results: list[Result], listing: "_Listing | None") -> None:
    async with aclosing(probe(options)) as found:
        async for result in found:
            results.append(result)
            if listing:
                listing.show(result)


class _Listing:
    """One line for each check, under its group. A reason that only repeats the last one is left out."""

    def __init__(self) -> None:
        self._heading = self._detail = ""

    def show(self, result: Result) -> None:
        heading = f"{result.group} ({result.binding})" if result.binding else result.group
        if heading != self._heading:
            typer.secho(output.terminal_safe(heading, one_line=True), bold=True)
            self._detail = ""
        mark = typer.style(result.verdict.upper(), fg=_COLOURS[result.verdict])
        typer.echo(f"  {mark}  {result.check} §{result.section}")
        if result.detail and (result.detail != self._detail or result.verdict is not Verdict.SKIP):
            output.quote(result.detail)
        self._heading, self._detail = heading, result.detail
