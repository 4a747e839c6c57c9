"""What the machine has, or the container that the server runs in. Its cgroup files are only ever read."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def memory_bytes(root: Path = Path("/")) -> int:
    """The physical memory, or the lowest limit of the cgroups that hold this process."""
    limits = _cgroup_limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(limit for (limit,) in limits)])


@cache
def cpus(root: Path = Path("/")) -> int:
    """The cores that this process may use, or as many as the lowest quota of its cgroups keeps busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _cgroup_limits(root: Path, controller: str, version_2: list[str], version_1: list[str]) -> Iterator[list[int]]:
    """The numbers in the named files, for each cgroup that holds this process."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            folder, names = (controller, version_1) if controllers else ("", version_2)
            # A container may see its own group at the top, under a path that is the host's.
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                files = [root / "sys/fs/cgroup" / folder / group / name for name in names]
                with suppress(OSError, ValueError):  # "max" is no limit
                    yield [int(word) for file in files for word in file.read_text().split()]
