"""Deleting what a jail has written."""

import os
import subprocess
import sys

import pytest

from dsh_a2a.dsh.runtime import session_files
from dsh_a2a.sandbox import deletion


def hostile(folder, outside):
    (folder / "locked/inner").mkdir(parents=True)
    for place in (folder, folder / "locked/inner"):
        (place / "link").symlink_to(outside)
        (place / "file").touch(0)
        os.mkfifo(place / "pipe")
    descriptor = os.open(folder, os.O_RDONLY)
    for _ in range(5000):  # deeper than a path can name
        os.mkdir("d", dir_fd=descriptor)
        inner = os.open("d", os.O_RDONLY, dir_fd=descriptor)
        os.close(descriptor)
        descriptor = inner
    os.close(descriptor)
    for place in (folder / "locked/inner", folder / "locked", folder):
        place.chmod(0)


def as_an_ordinary_user(code):
    """Root may ignore a folder's mode, unless it gives that right up."""
    drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    imports = (
        "from pathlib import Path; from dsh_a2a.sandbox import deletion; from dsh_a2a.dsh.runtime import session_files"
    )
    subprocess.run([*drop, sys.executable, "-c", f"{imports}; {code}"], check=True, timeout=60)


def test_nothing_that_a_jail_can_make_stops_a_deletion_or_leads_it_outside(tmp_path):
    (outside := tmp_path / "outside").mkdir(0o500)
    hostile(tmp_path / "workspace", outside)
    hostile(tmp_path / "data/sessions/project/doomed", outside)
    (tmp_path / "data/sessions/project").chmod(0)
    (tmp_path / "link").symlink_to(outside)
    as_an_ordinary_user(
        f"top = Path({str(tmp_path)!r}); deletion.delete(top / 'workspace'); deletion.delete(top / 'link');"
        "deletion.delete(top / 'absent'); session_files.erase(top / 'data', 'doomed')"
    )
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {"outside", "data", "data/erased", "data/sessions", "data/sessions/project"}
    assert outside.stat().st_mode & 0o777 == 0o500


def test_an_erasure_that_is_cut_short_at_any_step_is_finished_by_the_next(tmp_path, monkeypatch):
    class Crash(BaseException):
        pass

    def crashing(step):
        def perform(*args, **options):
            if next(steps_left, None) is None:
                raise Crash
            return step(*args, **options)

        return perform

    for count in range(100):
        data, steps_left = tmp_path / str(count), iter(range(count))
        for name in ("sessions/p/parent/a/b", "sessions/p/child", "sessions/q/grandchild", "images/a"):
            (data / name).mkdir(parents=True)
            (data / name / "file").touch()
        session_files.relate(data, "parent", "child")
        session_files.relate(data, "child", "grandchild")
        with monkeypatch.context() as patch:
            for name in ("rename", "unlink", "rmdir"):
                patch.setattr(os, name, crashing(getattr(os, name)))
            try:
                session_files.erase(data, "parent")
                break
            except Crash:
                pass
        session_files.erase(data, "parent")
        assert {path.name for path in data.rglob("*")} == {"sessions", "p", "q", "images", "related", "erased"}
    assert 10 < count < 99


def test_a_tree_that_never_ends_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "top/a/b/c").mkdir(parents=True)
    monkeypatch.setattr(deletion, "_MAX_DEPTH", 2)
    with pytest.raises(OSError, match="not empty"):
        deletion.delete(tmp_path / "top")
    deletion.delete(tmp_path / "top")
    assert not (tmp_path / "top").exists()
