import os

import pytest

from dsh_a2a.sandbox import machine

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 5000, "c/memory.max": 1}, 5000),
        ("0::/", {"memory.max": 7000}, 7000),
        ("5:cpu:/x\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": 9000, "x/memory.max": 1}, 9000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 1 << 62}, PHYSICAL),
        (None, {}, PHYSICAL),
    ],
)
def test_the_memory_is_the_lowest_limit_above_the_process(tmp_path, groups, limits, expected):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.memory_bytes(tmp_path) == expected
