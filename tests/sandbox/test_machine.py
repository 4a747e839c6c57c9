import os

import pytest

from dsh_a2a.sandbox import machine

PHYSICAL = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def root_with(tmp_path, groups, limits):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    return tmp_path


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
    assert machine.memory_bytes(root_with(tmp_path, groups, limits)) == expected


@pytest.mark.parametrize(
    ("groups", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("5:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}, 1),
        ("5:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_quota_lowers_the_count_of_cpus(tmp_path, monkeypatch, groups, limits, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert machine.cpus(root_with(tmp_path, groups, limits)) == expected
