"""What `--only` can name, in the order in which it runs. A job measures one or more of the rows in `rows.py`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from . import (
    calls,
    clients,
    conversations,
    disk,
    dsh,
    dsh_streams,
    features,
    listing,
    neighbours,
    operating,
    reading,
    reports,
    repositories,
    runtimes,
    services,
    streams,
    tracing,
)
from .servers import FASTA2A, JS, NAMES, OURS, SDK, SDK_SQL


@dataclass(frozen=True)
class Options:
    runs: int = 3
    seconds: float = 1.0  # how long the shortest rows measure for; longer ones take a multiple
    peers: int = 50


@dataclass(frozen=True)
class Job:
    """`await measure(kind, options)` starts that kind of server, and gives a `Figure` for each row's key.

    It is called once for each run. One whose set-up is slow `repeats_itself`: it is called once, and may give a list
    of figures for each key.
    """

    measure: Callable
    kinds: Collection[str] = (OURS,)
    repeats_itself: bool = False


JOBS = {
    "commit": Job(disk.commit),
    "cold": Job(runtimes.cold, repeats_itself=True),
    "memory": Job(runtimes.memory, repeats_itself=True),
    "warm": Job(dsh.warm),
    "tracing": Job(tracing.cost),
    "checkout": Job(repositories.checkout, repeats_itself=True),
    "conversations": Job(conversations.conversations, repeats_itself=True),
    "restart": Job(conversations.restart, repeats_itself=True),
    "chunk": Job(dsh_streams.chunk, repeats_itself=True),
    "service": Job(services.download, repeats_itself=True),
    "send32": Job(calls.send32, NAMES),
    "send1": Job(calls.send1, NAMES),
    "get": Job(calls.get, NAMES),
    "indexing": Job(reports.indexing),
    "list": Job(listing.small, (OURS, SDK, SDK_SQL, JS), repeats_itself=True),
    "list-1m": Job(listing.large, repeats_itself=True),
    "paced": Job(streams.paced, NAMES),
    "large": Job(calls.large, NAMES),
    "idle": Job(streams.idle, (OURS, SDK, JS, FASTA2A), repeats_itself=True),
    "rest": Job(calls.rest, (OURS, SDK)),
    "send-0.3": Job(calls.send_0_3),
    "grpc": Job(calls.grpc, (OURS, SDK)),
    "postgres": Job(calls.postgres, (OURS, SDK_SQL)),
    "client": Job(clients.calls, (OURS, SDK)),
    "reading": Job(reading.conversation, repeats_itself=True),
    "neighbours": Job(neighbours.on_sqlite, repeats_itself=True),
    "neighbours-postgres": Job(neighbours.on_postgres, repeats_itself=True),
    "help": Job(operating.help_page),
}
# Each gives a list of `Growth`, for our server alone.
FEATURES = {
    "burst": features.burst,
    "mcp": features.mcp,
    "push": features.push,
    "redaction": features.redaction,
    "files": features.files,
    "cli": operating.cli,
    "admin": operating.task_list,
    "config": operating.config,
    "reports": reports.growth,
}
