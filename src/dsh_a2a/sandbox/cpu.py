"""Shares the CPU by peer with what any user may do to its own processes. Nothing is ever paused.

The kernel shares by thread, or with autogroups by session, so a peer's nice values rise with the number of each that it
runs. But nice ends at 19, and only root can lower a thread's again. So while peers compete, each that wants more than
its share is also kept to cores of its own, which can be undone. A session's nice can be too, so the sessions of a busy
peer *yield* for as long as there is a quiet one.
"""

import math
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from .processes import ProcessInfo, read

NICE = 3  # how far below the server every sandbox runs
BUSY_CORES = 0.4  # a peer whose sandboxes use more is busy, and any other is quiet
YIELDING_NICE = 10  # added for sessions that yield, which leaves them a ninth of their weight
_MAX_NICE = 19
_SLACK_NICE = 3  # a session is left this much too low, as the kernel allows few changes
_WEIGHT_STEP = 1.25  # one step of nice divides the kernel's weight by this
_ONE_CORE = 1.25  # a peer that wants no more gains nothing from cores of its own
_ROTATION_SECONDS = 2


def nice_for(count: int, *, yields: bool = False) -> int:
    """The value at which so many threads or sessions together weigh as much as one."""
    steps = round(math.log(max(count, 1), _WEIGHT_STEP)) + yields * YIELDING_NICE
    return min(_MAX_NICE, os.getpriority(os.PRIO_PROCESS, 0) + NICE + steps)


def lower_threads(processes: Iterable[ProcessInfo], nice: int) -> None:
    for process in processes:
        for thread in reversed(process.threads) if process.nice < nice else ():
            with suppress(OSError):
                os.setpriority(os.PRIO_PROCESS, thread, nice)


def set_sessions(processes: Iterable[ProcessInfo], nice: int) -> int:
    """Returns how many are left to do. The kernel lets a user other than root change only ten in a second."""
    left, nice = 0, max(nice, 0)
    for process in {process.session: process for process in processes}.values():
        path = f"/proc/{process.pid}/autogroup"
        if (words := read(path).split()) and not nice <= int(words[-1]) <= nice + _SLACK_NICE:
            try:
                with open(path, "wb", buffering=0) as file:
                    file.write(b"%d" % nice)
            except OSError as error:
                left += isinstance(error, BlockingIOError)
    return left


def confine(processes: Iterable[ProcessInfo], cores: Iterable[int]) -> None:
    allowed = set(cores)
    for process in processes:
        for thread in process.threads:
            with suppress(OSError):
                os.sched_setaffinity(thread, allowed)


def cores_of(peer: str, wanted: Mapping[str, float], cores: Sequence[int], *, keep_one_free: bool) -> Sequence[int]:
    """`wanted` is how many cores each peer could use. What one leaves of an equal share goes to the others."""
    share, left = math.inf, float(len(cores))
    for served, demand in enumerate(sorted(wanted.values())):
        if demand > left / (len(wanted) - served):
            share = left / (len(wanted) - served)
            break
        left -= demand
    greedy = sorted(name for name, demand in wanted.items() if demand > max(share, _ONE_CORE))
    if peer not in greedy:
        return cores
    free = max(int(len(cores) - share * len(greedy) + 0.5), keep_one_free)
    theirs = cores[min(free, len(cores) - 1) :]
    fewer, more = sorted((len(theirs), len(greedy)))
    # Where they do not divide evenly, the peers take turns at the better places.
    turn = int(time.monotonic() / _ROTATION_SECONDS) if more % fewer else 0
    return [theirs[place % len(theirs)] for place in range(more) if greedy[(place + turn) % len(greedy)] == peer]
