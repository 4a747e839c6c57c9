"""What the machine has, or the container that the server runs in. Its cgroup files are only ever read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def memory_bytes(root: Path = Path("/")) -> int:
    """The physical memory, or the lowest limit of the cgroups that hold this process."""
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits(root)])


def _cgroup_limits(root: Path) -> Iterator[int]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            folder, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            # A container may see its own group at the top, under a path that is the host's.
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # "max" is no limit
                    yield int((root / "sys/fs/cgroup" / folder / group / name).read_text())
