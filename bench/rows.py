"""Each row of the tables, with what it must reach and its goal. Only the terminal shows those."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from .neighbours import DATABASES, KINDS
from .servers import FASTA2A, JS, OURS, SDK, SDK_SQL

SDKS = (SDK, SDK_SQL, JS)
PEERS = (*SDKS, FASTA2A)


@dataclass(frozen=True)
class Bar:
    """`judge` takes all figures and a row's key, and gives (met, by how much). It raises KeyError if one is missing."""

    text: str
    judge: Callable


@dataclass(frozen=True)
class Row:
    """A row with a `base` sets our figure beside `Figure.base`; the others set the servers beside each other.

    A row is in the READMEs too if it has `chinese`: its title, and its base if any, in that language.
    """

    key: str
    title: str  # it ends with the unit
    must: tuple[Bar, ...] = ()
    goal: tuple[Bar, ...] = ()
    base: str = ""
    chinese: tuple[str, ...] = ()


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


def of_base(factor):
    def judge(figures, key):
        ratio = figures[key][OURS].value / figures[key][OURS].base
        return ratio <= factor, f"{ratio:.3f}×"

    return Bar(f"at most {factor:.3g}× the base", judge)


def delay_under(ms):
    def judge(figures, key):
        delay = figures[key][OURS].p99_ms
        return delay < ms, f"{delay:.1f} ms"

    return Bar(f"p99 delay under {ms} ms", judge)


def under(limit):
    def judge(figures, key):
        value = figures[key][OURS].value
        return value < limit, f"{value:.3g}"

    return Bar(f"under {limit}", judge)


def over_bridge(ms):
    def judge(figures, key):
        # One commit accepts the task, and one stores the chunk.
        added = figures[key][OURS].value - figures[key][OURS].base - 2 * figures["commit"][OURS].value
        return added <= ms, f"{added:+.1f} ms"

    return Bar(f"bare bridge + commits + {ms} ms", judge)


def _none_failed(figures, key):
    failed = figures[key][OURS].failed
    return not failed, f"{failed} failed"


def _million(key, title):
    must = cheaper("10× the best peer at 10,000", 10, SDKS, "list"), within("at most 1.5× ours at 10,000", 1.5, "list")
    return Row(key, title, must, (cheaper("25× the best peer at 10,000", 25, SDKS, "list"),))


def _rises_by(ms):
    def judge(figures, key):
        rise = figures[key][OURS].value - figures[key][OURS].base
        return rise <= ms, f"{rise:+.0f} ms"

    return Bar(f"at most {ms} ms more", judge)


def _beside_greedy_peers():
    for database, name in DATABASES.items():
        for kind, words in KINDS.items():
            title = f"A quiet peer's p99 on {name}, beside {words}, ms"
            yield Row(f"beside-{kind}-{database}", title, (_rises_by(250),), (_rises_by(50),), base="Alone")
        yield Row(f"beside-any-{database}", f"Its slowest call on {name}, beside any of them, ms", base="Alone")
        yield Row(f"greedy-memory-{database}", f"Peak memory beside greedy peers on {name}, MiB", (under(512),))


_TWICE_THE_BEST = (cheaper("2× the best peer", 2, PEERS),)

ROWS = [
    Row(
        "cold",
        "A peer with no runtime, to its first chunk, ms",
        (of_base(1 / 5),),
        (of_base(1 / 10),),
        base="A bare boot and turn",
        chinese=("没有运行时的调用方收到首个分片的耗时，ms", "直接启动 DSH 并对话一轮"),
    ),
    Row(
        "memory",
        "Memory (PSS) for each resident peer, MiB",
        (of_base(1 / 1.4),),
        (of_base(1 / 2),),
        base="DSH on Node's defaults",
        chinese=("每个常驻调用方的内存（PSS），MiB", "使用 Node 默认设置的 DSH"),
    ),
    Row(
        "memory-rested",
        "The same after 20 s of rest, MiB",
        (of_base(1 / 1.4),),
        (of_base(1 / 2),),
        base="DSH on Node's defaults",
        chinese=("同上，空闲 20 秒之后，MiB", "使用 Node 默认设置的 DSH"),
    ),
    Row(
        "conversations",
        "The median turn, with 50 peers that each take one every 10 s, ms",
        (of_base(1.5),),
        (of_base(1.1),),
        base="With 8 peers",
        chinese=("50 个调用方各自每 10 秒对话一轮时，一轮的中位耗时，ms", "8 个调用方时"),
    ),
    Row(
        "chunk",
        "The host's CPU for a streamed chunk, with 32 DSH tasks, µs",
        (of_base(0.2),),
        (of_base(0.1),),
        base="Bare DSH's",
        chinese=("32 个 DSH 任务同时输出时，宿主处理一个分片的 CPU，µs", "直接运行的 DSH"),
    ),
    Row("chunk-runtimes", "The runtimes' CPU for the same chunk, µs", base="Bare DSH's"),
    Row(
        "restart",
        "The longest stall in a rolling restart, with 50 peers' 2-minute tasks, s",
        (Bar("no task fails", _none_failed),),
        (under(3),),
        base="Before the restart",
        chinese=("50 个调用方运行 2 分钟任务时，滚动重启中最长的停顿，s", "重启之前"),
    ),
    Row(
        "checkout",
        "A new conversation on a repository of 20,000 files, to its first chunk, ms",
        (of_base(1 / 2),),
        (of_base(1 / 10),),
        base="`git clone`",
        chinese=("在 20,000 个文件的仓库上开始新对话，收到首个分片的耗时，ms", "`git clone`"),
    ),
    Row("checkout-pushed", "The same just after a push, ms", (of_base(1 / 2),), (of_base(1 / 10),), base="`git clone`"),
    Row("checkout-history", "The same with 2,000 more commits, ms", (of_base(1.25),), base="With a few commits"),
    Row("checkout-disk", "That conversation's disk, MiB", (of_base(1.01),), base="With a few commits"),
    Row("warm", "A warm turn, to its first chunk, ms", (over_bridge(5),), (over_bridge(2),), base="Bare DSH"),
    Row("tracing", "A whole warm turn with tracing on, ms", (of_base(1.1),), base="With tracing off"),
    Row("tracing-cpu", "The host's CPU for that turn, with the export, ms", base="With tracing off"),
    Row("tracing-off", "What is left of tracing in a turn when it is off, ms", (of_base(0.001),), base="The turn"),
    Row("send-indexing", "A first send while tasks wait to be indexed, µs", (of_base(1.05),), base="With none waiting"),
    Row("indexing", "Indexing one task for search, in idle time, µs", base="A first send"),
    Row(
        "send32",
        "First send of a context, 32 connections, µs",
        (cheaper("level with the JS SDK", 1, [JS]), cheaper("6× a2a-sdk", 6, [SDK]), faster("5× its rate", 5, SDK)),
        _TWICE_THE_BEST,
        chinese=("上下文中的首次发送，32 个连接，µs",),
    ),
    Row(
        "follow-up32",
        "Follow-up send, 32 connections, µs",
        goal=_TWICE_THE_BEST,
        chinese=("后续发送，32 个连接，µs",),
    ),
    Row("send1", "First send of a context, 1 connection, µs", (cheaper("1.5× a2a-sdk", 1.5, [SDK]),), _TWICE_THE_BEST),
    Row("follow-up1", "Follow-up send, 1 connection, µs", goal=_TWICE_THE_BEST, chinese=("后续发送，1 个连接，µs",)),
    Row("get", "GetTask, µs", (cheaper("1.3× the best peer", 1.3, PEERS),), _TWICE_THE_BEST, chinese=("GetTask，µs",)),
    Row(
        "list",
        "ListTasks, 50 of 10,000, µs",
        (cheaper("10× the best peer", 10, SDKS),),
        (cheaper("25× the best peer", 25, SDKS),),
        chinese=("ListTasks，从 10,000 个中取 50 个，µs",),
    ),
    _million("list-1m", "ListTasks, 50 of 1,000,000, µs"),
    _million("list-1m-context", "ListTasks of 1,000,000, by context, µs"),
    _million("list-1m-state", "ListTasks of 1,000,000, by state, µs"),
    Row(
        "paced",
        "A chunk, in 32 paced streams, µs",
        (cheaper("2× both SDKs", 2, SDKS), delay_under(10)),
        _TWICE_THE_BEST,
        chinese=("32 条匀速流中的一个分片，µs",),
    ),
    Row(
        "large",
        "A 1 MB message, µs",
        (cheaper("2× both SDKs", 2, SDKS),),
        _TWICE_THE_BEST,
        chinese=("1 MB 的消息，µs",),
    ),
    Row(
        "idle",
        "Memory for each of 5,000 idle streams, kB",
        (cheaper("under the best peer", 1, [SDK, JS, FASTA2A]),),
        (cheaper("half the best peer", 2, [SDK, JS, FASTA2A]),),
    ),
    Row("rest", "First send over HTTP+JSON, µs"),
    Row("send-0.3", "First send in A2A 0.3, µs", (within("at most 1.3× a send in 1.0", 1.3, "send32"),)),
    Row("grpc", "First send over gRPC, µs"),
    Row("postgres", "First send on PostgreSQL, µs", (faster("5× a2a-sdk's rate", 5, SDK_SQL),)),
    Row("client32", "The client's own CPU, 32 calls at once, µs", (cheaper("3× a2a-sdk's client", 3, [SDK]),)),
    Row("client1", "The client's own CPU, 1 call at a time, µs", (cheaper("3× a2a-sdk's client", 3, [SDK]),)),
    Row("service-1g", "200 MB through a service, at 1 Gbit/s, ms", (of_base(1 / 0.8),), base="curl on the host"),
    Row("service", "The same with no limit on the rate, ms", (of_base(1 / 0.8),), base="curl on the host"),
    *_beside_greedy_peers(),
    Row("commit", "One SQLite commit on this disk, ms of wall time"),
    Row("reading-open", "The panel opens a conversation of 500 steps, ms", (under(1000),), base="Of 5 steps"),
    Row("reading-delay", "Its further text is on the page after, ms", (under(500),), base="Of 5 steps"),
    Row("reading-frame", "The browser's longest frame meanwhile, ms", (under(100),), base="Of 5 steps"),
    Row("help", "`dsh-a2a --help`, ms of wall time", (under(300),)),
]
