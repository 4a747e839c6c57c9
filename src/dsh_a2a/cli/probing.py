"""Runs the probe from the command line. Whatever the server said is printed as text, and no token is printed."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from rich.console import Console
from rich.text import Text

from ..client import ClientError
from ..config.credentials import Credentials
from ..config.errors import ConfigError
from ..config.home import Home
from ..probe.checks import Result, Verdict
from ..probe.run import probe
from ..probe.site import Options
from .options import terminal_safe

MISMATCH, UNREACHABLE, INTERRUPTED = 1, 2, 130

_MAX_TOKEN_BYTES = 64 << 10
_STYLES = {Verdict.PASS: "green", Verdict.FAIL: "bold red", Verdict.WARN: "yellow", Verdict.SKIP: "dim"}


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
    if as_json:
        report = {"counts": {verdict: counts[verdict] for verdict in Verdict}, "error": problem, "results": results}
        print(json.dumps(msgspec.to_builtins(report), indent=2).replace("\x7f", "\\u007f"))
    elif results:
        print("\n{} passed, {} failed, {} warned, {} skipped.".format(*(counts[verdict] for verdict in Verdict)))
    if problem:
        print(f"Error: {terminal_safe(problem)}", file=sys.stderr)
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
        self._console = Console(soft_wrap=True, highlight=False)
        self._heading = self._detail = ""

    def show(self, result: Result) -> None:
        heading = f"{result.group} ({result.binding})" if result.binding else result.group
        if heading != self._heading:
            self._console.print(Text(terminal_safe(heading, one_line=True), "bold"))
            self._detail = ""
        mark = (result.verdict.upper(), _STYLES[result.verdict])
        self._console.print(Text.assemble("  ", mark, f"  {result.check} ", (f"§{result.section}", "dim")))
        if result.detail and (result.detail != self._detail or result.verdict is not Verdict.SKIP):
            # Indented, so that a server's line cannot pass for one of ours.
            for line in terminal_safe(result.detail).split("\n"):
                self._console.print(Text(f"        {line}"))
        self._heading, self._detail = heading, result.detail
