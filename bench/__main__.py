"""`python -m bench`. A job's figures reach the manual only if every reply in it was right."""

import argparse
import asyncio
import os
import resource
import sys
import time
import traceback

import uvloop

from . import peers, report, results
from .jobs import FEATURES, JOBS, Options
from .servers import FASTA2A, JS, NAMES, OURS, SDK, SDK_SQL

_JOB_LIMIT_S = 600
_LONGER_LIMITS_S = {"reports": 3600}  # the server indexes a million tasks on each database


def _parse():
    def some_of(choices):
        def parse(text):
            if unknown := set(text.split(",")) - set(choices):
                raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: choose from {', '.join(choices)}")
            return set(text.split(","))

        return {"type": parse, "default": set(choices), "metavar": "A,B", "help": f"any of {', '.join(choices)}"}

    parser = argparse.ArgumentParser("python -m bench", description="It measures, and prints figures and targets.")
    add = parser.add_argument
    add("--only", **some_of([*JOBS, *FEATURES]))
    add("--servers", **some_of(NAMES))
    add("--runs", type=int, default=Options.runs, help="how often each row is measured (default: %(default)s)")
    add("--seconds", type=float, default=Options.seconds, help="scales the length of a run (default: %(default)s)")
    add("--peers", type=int, default=Options.peers, help="for `conversations` and `restart` (default: %(default)s)")
    add("--write", action="store_true", help="keep the figures of these jobs, and rewrite the manual and READMEs")
    add("--render", action="store_true", help="measure nothing, and rewrite them from the figures that are kept")
    arguments = parser.parse_args()
    if not (0 < arguments.seconds <= 60 and 0 < arguments.runs <= 100 and 0 < arguments.peers <= 1000):
        parser.error("--seconds, --runs and --peers must be above 0, and at most 60, 100 and 1000")
    options = Options(arguments.runs, arguments.seconds, arguments.peers)
    if arguments.write and (arguments.servers != set(NAMES) or options != Options(arguments.runs)):
        parser.error("the manual describes the defaults, so --write cannot go with --servers, --seconds or --peers")
    return arguments, options


async def _compare(job, kinds, options):
    """The servers take turns, so that a change in the machine's speed falls on all of them."""
    result = results.Result()
    for _ in range(1 if job.repeats_itself else options.runs):
        for kind in kinds:
            for key, found in (await job.measure(kind, options)).items():
                runs = result.figures.setdefault(key, {}).setdefault(kind, [])
                runs += found if isinstance(found, list) else [found]
    return result


async def _grow(feature):
    return results.Result(growths=await feature())


async def _run(arguments, options):
    measured, failures = {}, []

    async def attempt(name, work):
        began = time.monotonic()
        try:
            async with asyncio.timeout(_LONGER_LIMITS_S.get(name, _JOB_LIMIT_S) * max(1, options.seconds)):
                measured[name] = await work
        except Exception:
            traceback.print_exc()
            failures.append(name)
        else:
            if arguments.write:  # at once, so that a run that is cut short keeps what it has
                report.publish(results.save(name, measured[name]))
        print(f"{name}: {time.monotonic() - began:.1f} s", file=sys.stderr)

    for name, job in JOBS.items():
        if name in arguments.only and (kinds := [kind for kind in job.kinds if kind in arguments.servers]):
            await attempt(name, _compare(job, kinds, options))
    for name, feature in FEATURES.items():
        if name in arguments.only and OURS in arguments.servers:
            await attempt(name, _grow(feature))
    return measured, failures


def main():
    arguments, options = _parse()
    if arguments.render:
        report.publish(results.load())
        return
    if sys.platform != "linux":
        sys.exit("The benchmark reads other processes' CPU time and memory in ways that only Linux has.")
    kinds = arguments.servers & {kind for name in arguments.only & set(JOBS) for kind in JOBS[name].kinds}
    if kinds & {SDK, SDK_SQL, FASTA2A}:
        peers.install_python()
    if JS in kinds:
        peers.install_js()
    # a2a-sdk opens spans whenever OpenTelemetry is installed, which another package brings in.
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))
    measured, failures = uvloop.run(_run(arguments, options))
    print(report.for_terminal(measured))
    if failures:
        sys.exit(f"\nThese failed, and gave no figures: --only {','.join(failures)}")


if __name__ == "__main__":
    main()
