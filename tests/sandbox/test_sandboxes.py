"""What each sandbox must do, and what a jail does besides."""

import asyncio
import socket
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import pytest

from dsh_a2a.config.settings import IsolationSettings
from dsh_a2a.dsh.spec import Mode, mode_of
from dsh_a2a.sandbox import bubblewrap, none, selection
from dsh_a2a.sandbox.interface import Mount, Probe, SandboxSpec
from tests.dsh.support import alive, needs_jail

ENV = {"PATH": "/usr/bin:/bin"}


@pytest.fixture(params=[pytest.param(bubblewrap, marks=needs_jail, id="bubblewrap"), pytest.param(none, id="none")])
def sandbox(request):
    return request.param


async def start(sandbox, spec):
    near, far = socket.socketpair()
    with far:
        process = await sandbox.spawn(spec, far.fileno(), far.fileno())
    return process, *await asyncio.open_connection(sock=near)


async def output_of(sandbox, folder, command, **fields):
    process, reader, writer = await start(sandbox, SandboxSpec(["/bin/sh", "-c", command], ENV, folder, **fields))
    try:
        return (await reader.read()).decode()
    finally:
        writer.close()
        await process.kill()


async def test_a_mount_is_found_where_the_sandbox_says(sandbox, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/in").write_text("text")
    mount = Mount(tmp_path / "files", "/files", writable=True)
    assert await output_of(sandbox, tmp_path, f"cd {sandbox.path_inside(mount)} && cp in out", mounts=[mount]) == ""
    assert (tmp_path / "files/out").read_text() == "text"


async def test_a_kill_ends_the_process_and_its_children(sandbox, tmp_path):
    spec = SandboxSpec(["/bin/sh", "-c", "sleep 60 & echo started; wait"], ENV, tmp_path)
    process, reader, writer = await start(sandbox, spec)
    assert await reader.readline() == b"started\n"
    await process.kill()
    assert not alive([process.pid])
    assert await asyncio.wait_for(reader.read(), 10) == b"", "no child holds the output open"
    writer.close()


@needs_jail
async def test_a_mount_is_read_only_unless_it_says_otherwise(tmp_path):
    assert "Read-only" in await output_of(bubblewrap, tmp_path, "touch /files/x", mounts=[Mount(tmp_path, "/files")])


@needs_jail
async def test_the_folders_in_memory_are_bounded_and_private(tmp_path, version):
    fill = "for d in /tmp /dev/shm; do head -c 3M /dev/zero >$d/x; stat -c '%s' $d/x; stat -fc %T $d; done"
    options = "grep -cE ' (/tmp|/dev/shm) rw,nosuid,nodev' /proc/self/mountinfo"
    survey = f"find /tmp /dev/shm -type f; {fill} 2>/dev/null; {options}"
    for limit, size in ((1 << 20, 1 << 20), (0, 3 << 20)):
        output = await output_of(bubblewrap, tmp_path, survey, isolation=IsolationSettings(max_tmp_bytes=limit))
        assert output.split() == [str(size), "tmpfs", str(size), "tmpfs", "2"]
    assert not list(tmp_path.rglob("x"))


@needs_jail
async def test_a_home_among_the_systems_programs_is_covered(tmp_path):
    private = next(path for path in Path("/usr/share").iterdir() if path.is_dir() and any(path.iterdir()))
    for hidden, expect_empty in (([], False), ([private, private / "x"], True)):
        output = await output_of(bubblewrap, tmp_path, f"ls -A {private} && echo listed", hidden=hidden)
        assert (output == "listed\n", output.endswith("listed\n")) == (expect_empty, True)


def test_each_value_of_the_setting_has_a_sandbox():
    assert set(get_args(get_type_hints(IsolationSettings)["sandbox"])) == set(selection.BY_SETTING)


@needs_jail
def test_a_sandbox_that_does_not_start_gives_no_tools_although_another_does(monkeypatch):
    monkeypatch.setitem(selection.BY_SETTING, "other", SimpleNamespace(probe=lambda: Probe(False, "It is missing.")))
    assert (selection.choose("other"), mode_of(IsolationSettings(sandbox="other"))) == (none, Mode.NO_TOOLS)
    assert (selection.choose("auto"), mode_of(IsolationSettings())) == (bubblewrap, Mode.JAIL)
