"""Prometheus metrics. A task pays a few increments for them, and the rest is worked out when they are scraped.

Labels are configured names and fixed words, never anything that a caller chose.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from dsh_a2a import cost, logs
from dsh_a2a.protocol.lifecycle import TERMINAL
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.protocol.types import TaskState
from dsh_a2a.store import accounts, admin_queries
from dsh_a2a.store.accounts import STATES, AccountId
from dsh_a2a.store.database import Reader, Unavailable
from dsh_a2a.store.records import Change

from . import resources

if TYPE_CHECKING:
    from prometheus_client import Metric

    from dsh_a2a.dsh.executor import DshExecutor, DshStatus
    from dsh_a2a.engine.engine import Engine
    from dsh_a2a.tools.remotes.directory import Directory

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BOUNDS_MS = (10, 50, 250, 1000, 2500, 5000, 10_000, 30_000, 60_000, 180_000, 600_000, 1_800_000, 3_600_000)
_Samples = Iterable[tuple[Sequence[str], float]]


class Metrics:
    def __init__(self) -> None:
        self.changes = 0
        # A count for each bound and for beyond them, and then the sum of the durations.
        self._ended: dict[tuple[AccountId, TaskState], list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS_MS) + 2))

    def watch(self, change: Change) -> None:
        self.changes += 1
        if change.state in TERMINAL:
            duration, counts = now_ms() - change.created, self._ended[change.account_id, change.state]
            counts[bisect_left(_BOUNDS_MS, duration)] += 1
            counts[-1] += duration

    async def render(self, engine: "Engine", runtimes: "DshExecutor", directory: "Directory") -> bytes:
        from prometheus_client import PROCESS_COLLECTOR, generate_latest

        families = [*self._of_tasks(), *_of_replica(engine, runtimes.status(), directory), *PROCESS_COLLECTOR.collect()]
        families += _of_peers(await resources.of_peers(engine))
        with suppress(Unavailable):
            families += await _of_store(engine.store.database.background)
        return generate_latest(_Collected(families))

    def _of_tasks(self) -> Iterator["Metric"]:
        from prometheus_client.core import HistogramMetricFamily

        ended = [
            ((*account_id, state.name.lower()), sum(counts[:-1])) for (account_id, state), counts in self._ended.items()
        ]
        yield _family("tasks_ended_total", "Tasks that this replica ended.", "agent peer state", ended)
        by_agent: dict[str, list[list[int]]] = defaultdict(list)
        for (account_id, _), counts in self._ended.items():
            by_agent[account_id.agent].append(counts)
        durations = HistogramMetricFamily(
            "dsh_a2a_task_duration_seconds", "From a task's creation to its end.", labels=["agent"]
        )
        bounds = [*(str(bound / 1000) for bound in _BOUNDS_MS), "+Inf"]
        for agent, rows in by_agent.items():
            *counts, total_ms = map(sum, zip(*rows, strict=True))
            durations.add_metric([agent], list(zip(bounds, accumulate(counts), strict=True)), total_ms / 1000)
        yield durations


class _Collected:
    def __init__(self, families: list["Metric"]) -> None:
        self._families = families

    def collect(self) -> list["Metric"]:
        return self._families


def _of_replica(engine: "Engine", dsh: "DshStatus", directory: "Directory") -> Iterator["Metric"]:
    gauges: list[tuple[str, str, Any]] = [
        ("ready", "Whether this replica takes messages.", engine.is_ready),
        ("config_valid", "Whether the config file is the one in force.", not engine.config.error),
        ("sandbox_works", "Whether jails start here.", dsh.sandbox_works),
        ("followers", "Open streams and blocking sends.", sum(1 for _ in engine.subscribers)),
        ("runtimes", "DSH processes.", len(dsh.runtimes)),
        ("sessions", "DSH sessions in memory.", sum(len(each.sessions) for each in dsh.runtimes)),
        ("runtime_waiters", "Tasks that wait for a runtime.", dsh.waiting),
        ("runtime_memory_bytes", "What the runtimes count for against their limit.", dsh.memory_bytes),
        ("runtime_memory_limit_bytes", "The memory that all runtimes may take, or 0.", dsh.limits.memory_bytes),
    ]
    for name, meaning, value in gauges:
        yield _family(name, meaning, "", [((), value)])
    yield _family("task_pauses_total", "Tasks asked to pause, to make room for others.", "", [((), dsh.pauses)])
    refusals = [((reason.lower(),), count) for reason, count in engine.refusals.totals.items()]
    yield _family("refusals_total", "Requests refused by policy.", "reason", refusals)
    yield _family(
        "log_lines_dropped_total", "Lines of output that nothing took in time.", "", [((), logs.dropped_lines())]
    )
    posts = [((outcome,), engine.pusher.outcomes[outcome]) for outcome in ("delivered", "failed")]
    yield _family("push_posts_total", "Posts to webhooks.", "outcome", posts)
    remotes = [((r.name,), bool(r.card and not r.last_error)) for r in directory.statuses() if r.enabled]
    yield _family(
        "remote_up",
        "Whether a remote's card was read at the last try, and its last call was served.",
        "remote",
        remotes,
    )


def _of_peers(peers: list[resources.PeerResources]) -> Iterator["Metric"]:
    memory = [((each.peer,), each.memory_bytes) for each in peers]
    yield _family("peer_memory_bytes", "Memory that a peer's jails hold.", "peer", memory)
    cpu = [((each.peer,), each.cpu_seconds) for each in peers]
    yield _family("peer_cpu_seconds_total", "CPU time that a peer's jails have used.", "peer", cpu)
    disk = [((each.peer,), each.disk_bytes) for each in peers if each.disk_bytes is not None]
    yield _family("peer_disk_bytes", "A peer's workspaces, histories, delivered files and tasks.", "peer", disk)


async def _of_store(db: Reader) -> list["Metric"]:
    tasks = [
        ((*account.account_id, state.name.lower()), count)
        for account in await accounts.every(db)
        for state, count in zip(STATES[1:], account.counters.tasks[1:], strict=True)
    ]
    backlog = [((status,), count) for status, count in (await admin_queries.push_backlog(db)).items()]
    return [
        _family("tasks", "Stored tasks, of every replica.", "agent peer state", tasks),
        *_of_usage(await admin_queries.usage_totals(db)),
        _family("webhooks", "Webhooks that are owed events, of every replica.", "status", backlog),
    ]


def _of_usage(rows: list[admin_queries.UsageRow]) -> Iterator["Metric"]:
    tokens, cached = Counter[tuple[str, ...]](), Counter[tuple[str, ...]]()
    for row in rows:
        tokens[(*row.account_id, "input")] += row.tokens.input
        tokens[(*row.account_id, "output")] += row.tokens.output
        cached[(*row.account_id, row.model)] += row.tokens.cached_input
    yield _family("model_tokens_total", "Model tokens, of every replica.", "agent peer direction", tokens.items())
    labels = "agent peer model"
    yield _family("model_cached_tokens_total", "Input that was read from a provider's cache.", labels, cached.items())
    costs = [((*row.account_id, row.model), float(cost.text_of(row.cost))) for row in rows if row.cost is not None]
    yield _family("model_cost_total", "What the calls that had a price cost.", labels, costs)
    unpriced = [((*row.account_id, row.model), row.tokens.total) for row in rows if row.cost is None]
    yield _family("model_unpriced_tokens_total", "Tokens whose cost is not known.", labels, unpriced)


def _family(name: str, meaning: str, labels: str, samples: _Samples) -> "Metric":
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"dsh_a2a_{name}", meaning, labels=labels.split())
    for values, value in samples:
        family.add_metric(values, float(value))
    return family
