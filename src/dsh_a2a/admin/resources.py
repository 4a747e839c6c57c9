"""What each peer takes of the machine, over all its agents, as the status and the metrics report it."""

from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from .chat_filter import Shown

if TYPE_CHECKING:
    from dsh_a2a.engine.engine import Engine


class PeerResources(Struct, rename="camel"):
    peer: Shown[str]
    memory_bytes: Shown[int]
    cpu_cores: Shown[float]
    cpu_seconds: Shown[float]
    disk_bytes: Shown[int | None]  # None while the store is down


async def of_peers(engine: "Engine") -> list[PeerResources]:
    """Of each that has stored a task or had a jail here, the largest first."""
    from dsh_a2a.dsh.spec import NOBODY
    from dsh_a2a.sandbox.watcher import WATCHER, Usage
    from dsh_a2a.store.database import Unavailable

    disk: Counter[str] | None = None
    with suppress(Unavailable):
        by_account, disk = await engine.disk.every_usage(), Counter()
        for account_id, usage in by_account.items():
            disk[account_id.peer] += usage.total_bytes
    jails, rows = WATCHER.usage(), []
    for peer in sorted({*jails, *(disk or ())} - {NOBODY}):
        memory, cores, seconds = jails.get(peer, Usage(0, 0, 0))
        rows.append(
            PeerResources(peer, memory, round(cores, 2), round(seconds, 2), None if disk is None else disk[peer])
        )
    return sorted(rows, key=lambda row: (row.memory_bytes, row.disk_bytes or 0), reverse=True)


def coarse_figures() -> list[tuple[str, int, float]]:
    """They change when a display of the jails' figures is worth refreshing."""
    from dsh_a2a.dsh.spec import NOBODY
    from dsh_a2a.sandbox.watcher import WATCHER

    usage = WATCHER.usage().items()
    return [(peer, each.memory_bytes >> 23, round(each.cpu_cores, 1)) for peer, each in usage if peer != NOBODY]
