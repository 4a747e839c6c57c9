"""Runs other A2A frameworks against dsh-a2a and real DSH, in both directions, and prints the results.

It installs what is missing, then runs in a network namespace that has only loopback. A whole run also rewrites the
results in docs/how-to/frameworks.md. The exit status is 1 if a cell fails.
"""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path

from interop import environments, report
from interop.catalog import FRAMEWORKS, Agent, Caller
from interop.inbound import Inbound
from interop.outbound import Outbound
from interop.runner import run_framework

_DIRECTIONS = {"in": Caller, "out": Agent}


def parse():
    parser = argparse.ArgumentParser("python -m interop", description=__doc__)
    cases = list(Inbound.CASES | Outbound.CASES)
    default = os.environ.get("INTEROP_ENVS", Path(__file__).parent / ".envs")
    add = parser.add_argument
    add("--only", nargs="+", choices=FRAMEWORKS, metavar="NAME", help=f"some of: {', '.join(FRAMEWORKS)}")
    add("--direction", choices=_DIRECTIONS, help="in: the framework calls dsh-a2a; out: dsh-a2a calls the framework")
    add("--case", nargs="+", choices=cases, metavar="COLUMN", help=f"some of: {', '.join(cases)}")
    add("--record", type=Path, metavar="DIR", help="keep each row's requests, replies and log in this folder")
    add("--envs", type=Path, default=default, metavar="DIR", help="default: $INTEROP_ENVS, or interop/.envs")
    add("--jobs", type=int, default=2, help="how many frameworks run at once; default: 2")
    add("--installed", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


async def run(names, options):
    places = asyncio.Semaphore(max(options.jobs, 1))

    async def one(name):
        rows = [row for row in FRAMEWORKS[name] if isinstance(row, _DIRECTIONS.get(options.direction, object))]
        async with places:
            began = time.monotonic()
            results = await run_framework(options.envs.resolve() / name, rows, options.case, options.record)
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
            return results

    return [result for results in await asyncio.gather(*map(one, names)) for result in results]


def main():
    options = parse()
    names = list(dict.fromkeys(options.only or FRAMEWORKS))
    if not options.installed:
        for name in names:
            environments.install(name, options.envs.resolve())
        environments.run_isolated([sys.executable, "-m", "interop", *sys.argv[1:], "--installed"])
    environments.require_isolation()
    if options.record:
        options.record.mkdir(parents=True, exist_ok=True)
    results = asyncio.run(run(names, options))
    failures = report.failures(results)
    print(report.tables(results), *failures, sep="\n")
    if not (options.only or options.direction or options.case):
        report.rewrite_page(results)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
