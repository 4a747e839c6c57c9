"""Giving a running jail other folders."""

from contextlib import asynccontextmanager

import pytest

from dsh_a2a.sandbox import bubblewrap
from dsh_a2a.sandbox.interface import Mount, SandboxSpec
from tests.dsh.support import needs_jail
from tests.sandbox.test_sandboxes import ENV, output_of, start

pytestmark = needs_jail

SURVEY = "ls /files /files/..; touch /files/new; cut -d' ' -f4- /proc/self/mountinfo | grep ' /files '"


@asynccontextmanager
async def waiting_jail(folder):
    """Gives a function that changes its mounts and returns what it then sees."""

    async def survey_with(mount):
        async with process.prepare_remount() as remount:
            await remount([mount])
        writer.write(b"go\n")
        return (await reader.read()).decode()

    (folder / "scratch").mkdir()
    mounts = [Mount(folder / "scratch", "/files", writable=True)]
    spec = SandboxSpec(["/bin/sh", "-c", f"echo up; read go; {SURVEY}"], ENV, folder, mounts=mounts)
    process, reader, writer = await start(bubblewrap, spec)
    try:
        assert await reader.readline() == b"up\n"
        yield survey_with
    finally:
        writer.close()
        await process.kill()


@pytest.mark.parametrize("writable", [True, False])
async def test_the_jail_is_as_if_it_had_started_with_the_folder(tmp_path, version, writable):
    async with waiting_jail(tmp_path) as survey_with:
        (folder := tmp_path / "made later, 晚").mkdir()
        (folder / "note").touch()
        seen = await survey_with(mount := Mount(folder, "/files", writable))
    assert "note" in seen and "nosuid,nodev" in seen and (folder / "new").exists() == writable
    (folder / "new").unlink(missing_ok=True)
    assert seen == await output_of(bubblewrap, tmp_path, SURVEY, mounts=[mount])


@pytest.mark.parametrize("name", ["link", "file", "missing"])
async def test_only_a_real_folder_is_mounted(tmp_path, name):
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "file").touch()
    async with waiting_jail(tmp_path) as survey_with:
        with pytest.raises(OSError, match=r"Not a directory|No such file"):
            await survey_with(Mount(tmp_path / name, "/files", writable=True))
