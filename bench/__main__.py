"""`python -m bench`. Only a whole run in which every reply was right is written to the manual."""

import argparse
import asyncio
import os
import resource
import sys
import time
import traceback
from collections import defaultdict

import uvloop

from . import calls, clients, dsh, features, listing, operating, peers, report, streams
from .servers import FASTA2A, JS, NAMES, OURS, SDK, SDK_SQL

ROUND_S = 1.0
_JOB_LIMIT_S = 600

# Each is called with a server's kind, and gives figures by row.
COMPARISONS = {
    "send32": (calls.send32, NAMES),
    "send1": (calls.send1, NAMES),
    "get": (calls.get, NAMES),
    "list": (listing.small, (OURS, SDK, SDK_SQL, JS)),
    "list-1m": (listing.large, (OURS,)),
    "burst": (streams.burst, NAMES),
    "long-burst": (streams.long_burst, (OURS,)),
    "paced": (streams.paced, NAMES),
    "large": (calls.large, NAMES),
    "idle": (streams.idle, NAMES),
    "rest": (calls.rest, (OURS, SDK)),
    "send-0.3": (calls.send_0_3, (OURS,)),
    "grpc": (calls.grpc, (OURS, SDK)),
    "postgres": (calls.postgres, (OURS, SDK_SQL)),
    "client": (clients.calls, (OURS, SDK)),
    "warm": (dsh.warm, (OURS,)),
    "cold": (dsh.cold, (OURS,)),
    "help": (operating.help_page, (OURS,)),
}
# Each gives a list of `Growth`, for our server alone.
FEATURES = {
    "mcp": features.mcp,
    "push": features.push,
    "redaction": features.redaction,
    "files": features.files,
    "cli": operating.cli,
    "admin": operating.admin,
}


def _parse():
    def some_of(choices):
        def parse(text):
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: choose from {', '.join(choices)}")
            return set(text.split(","))

        return {"type": parse, "default": set(choices), "metavar": "A,B", "help": f"any of {', '.join(choices)}"}

    parser = argparse.ArgumentParser("python -m bench", description="With no options, it updates the performance page.")
    parser.add_argument("--only", **some_of([*COMPARISONS, *FEATURES]))
    parser.add_argument("--servers", **some_of(NAMES))
    parser.add_argument("--seconds", type=float, default=ROUND_S, help="the length of a round (default: %(default)s)")
    options = parser.parse_args()
    if not 0 < options.seconds <= 60:
        parser.error("--seconds must be above 0 and at most 60")
    return options, options == parser.parse_args([])


async def _run(options):
    figures, growths, failures = defaultdict(dict), [], []

    async def attempt(label, work):
        began = time.monotonic()
        try:
            async with asyncio.timeout(_JOB_LIMIT_S):
                return await work
        except Exception:
            traceback.print_exc()
            failures.append(label)
        finally:
            print(f"{label}: {time.monotonic() - began:.1f} s", file=sys.stderr)

    for name, (job, kinds) in COMPARISONS.items():
        for kind in kinds:
            if name in options.only and kind in options.servers:
                for key, figure in (await attempt(f"{name} on {kind}", job(kind, options.seconds)) or {}).items():
                    figures[key][kind] = figure
    for name, job in FEATURES.items():
        if name in options.only and OURS in options.servers:
            growths += await attempt(name, job()) or []
    return dict(figures), growths, failures


def main():
    options, is_whole = _parse()
    if sys.platform != "linux":
        sys.exit("The benchmark reads other processes' CPU time and memory in ways that only Linux has.")
    if options.servers & {SDK, SDK_SQL, FASTA2A}:
        peers.install_python()
    if JS in options.servers:
        peers.install_js()
    # a2a-sdk opens spans whenever OpenTelemetry is installed, which another package brings in.
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    figures, growths, failures = uvloop.run(_run(options))
    print(report.tables(figures, growths))
    if failures:
        sys.exit(f"\nThese failed, so the manual was left alone: {', '.join(failures)}.")
    if is_whole:
        report.publish(figures, growths)
        print(f"\nWrote {report.PAGE} and {report.CHART}.")


if __name__ == "__main__":
    main()
