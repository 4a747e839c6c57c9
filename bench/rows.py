"""Each row of the table, with what it must reach and its goal. A verdict comes from the run's own figures."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .servers import FASTA2A, JS, OURS, SDK, SDK_SQL

SDKS = (SDK, SDK_SQL, JS)
PEERS = (*SDKS, FASTA2A)
CPU = "CPU, µs"


@dataclass(frozen=True)
class Bar:
    """`judge` takes all figures and a row's key, and gives (met, by how much). It raises KeyError if one is missing."""

    text: str
    judge: Callable


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    unit: str
    must: tuple[Bar, ...] = ()
    goal: tuple[Bar, ...] = ()


def _at_least(ratio, factor):
    """Rounded down, so that a near miss does not read as the target."""
    return ratio >= factor, f"{math.floor(ratio * 100) / 100:.2f}×"


def cheaper(text, factor, kinds, other_row=None):
    def judge(figures, key):
        ratio = min(figures[other_row or key][kind].value for kind in kinds) / figures[key][OURS].value
        return _at_least(ratio, factor)

    return Bar(text, judge)


def faster(text, factor, kind):
    def judge(figures, key):
        ratio = figures[key][OURS].rate / figures[key][kind].rate
        return _at_least(ratio, factor)

    return Bar(text, judge)


def within(text, factor, other_row):
    def judge(figures, key):
        ratio = figures[key][OURS].value / figures[other_row][OURS].value
        return ratio <= factor, f"{ratio:.2f}×"

    return Bar(text, judge)


def delay_under(ms):
    def judge(figures, key):
        delay = figures[key][OURS].p99_ms
        return delay < ms, f"{delay:.1f} ms"

    return Bar(f"p99 delay under {ms} ms", judge)


def under_ms(limit):
    def judge(figures, key):
        spent = figures[key][OURS].value
        return spent < limit, f"{spent:.0f} ms"

    return Bar(f"under {limit} ms", judge)


def over_bridge(ms):
    def judge(figures, key):
        # One commit accepts the task, and one stores the chunk.
        added = figures[key][OURS].value - figures["warm-bare"][OURS].value - 2 * figures["commit"][OURS].value
        return added <= ms, f"{added:+.1f} ms"

    return Bar(f"bare bridge + commits + {ms} ms", judge)


def _million(key, title):
    must = cheaper("10× the best peer at 10,000", 10, SDKS, "list"), within("at most 1.5× ours at 10,000", 1.5, "list")
    return Row(key, title, CPU, must, (cheaper("25× the best peer at 10,000", 25, SDKS, "list"),))


ROWS = [
    Row(
        "send32",
        "Blocking send, 32 connections",
        CPU,
        (cheaper("level with the JS SDK", 1, [JS]), cheaper("6× a2a-sdk", 6, [SDK]), faster("5× its rate", 5, SDK)),
        (cheaper("2× the JS SDK", 2, [JS]),),
    ),
    Row(
        "send1",
        "Blocking send, 1 connection",
        CPU,
        (cheaper("1.5× a2a-sdk", 1.5, [SDK]),),
        (cheaper("3× a2a-sdk", 3, [SDK]),),
    ),
    Row("get", "GetTask", CPU, (cheaper("1.3× the best peer", 1.3, PEERS),), (cheaper("2× the best peer", 2, PEERS),)),
    Row(
        "list",
        "ListTasks, 50 of 10,000",
        CPU,
        (cheaper("10× the best peer", 10, SDKS),),
        (cheaper("25× the best peer", 25, SDKS),),
    ),
    _million("list-1m", "ListTasks, 50 of 1,000,000"),
    _million("list-1m-context", "ListTasks of 1,000,000, by context"),
    _million("list-1m-state", "ListTasks of 1,000,000, by state"),
    Row(
        "burst",
        "Stream of 2,000 chunks",
        f"{CPU} a chunk",
        (cheaper("2× the best peer", 2, PEERS),),
        (cheaper("5× the best peer", 5, PEERS),),
    ),
    Row(
        "long-burst", "Stream of 20,000 chunks", f"{CPU} a chunk", (within("at most 1.5× ours at 2,000", 1.5, "burst"),)
    ),
    Row(
        "paced",
        "32 streams, a chunk every 20 ms",
        f"{CPU} a chunk",
        (cheaper("2× both SDKs", 2, SDKS), delay_under(10)),
        (cheaper("2× the best peer", 2, PEERS),),
    ),
    Row(
        "large",
        "1 MB message",
        CPU,
        (cheaper("2× both SDKs", 2, SDKS),),
        (cheaper("level with fasta2a", 1, [FASTA2A]),),
    ),
    Row(
        "idle",
        "5,000 idle streams",
        "memory, kB a stream",
        (cheaper("under the best peer", 1, PEERS),),
        (cheaper("half the best peer", 2, PEERS),),
    ),
    Row("rest", "Blocking send over HTTP+JSON", CPU),
    Row("send-0.3", "Blocking send in A2A 0.3", CPU, (within("at most 1.3× a send in 1.0", 1.3, "send32"),)),
    Row("grpc", "Blocking send over gRPC", CPU),
    Row("postgres", "Blocking send on PostgreSQL", CPU, (faster("5× a2a-sdk's rate", 5, SDK_SQL),)),
    Row("client32", "The client, 32 calls at once", f"its own {CPU}", (cheaper("3× a2a-sdk's client", 3, [SDK]),)),
    Row("client1", "The client, 1 call at a time", f"its own {CPU}", (cheaper("3× a2a-sdk's client", 3, [SDK]),)),
    Row("commit", "One SQLite commit on this disk", "wall, ms"),
    Row("warm-bare", "Warm DSH turn to first chunk, bare bridge", "wall, ms"),
    Row("warm", "Warm DSH turn to first chunk", "wall, ms", (over_bridge(5),), (over_bridge(2),)),
    Row("cold-bare", "DSH boot and first turn, bare bridge", "wall, ms"),
    Row(
        "cold",
        "A peer's first task after eviction",
        "wall, ms",
        (within("at most 1.2× a bare boot and turn", 1.2, "cold-bare"),),
        (within("under a bare boot and turn", 1, "cold-bare"),),
    ),
    Row("help", "dsh-a2a --help", "wall, ms", (under_ms(300),)),
]
