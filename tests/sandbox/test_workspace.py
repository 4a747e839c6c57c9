import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a.sandbox.file_access import WindowsFolder, WorkspaceError, safe_name
from dsh_a2a.sandbox.workspace import Workspace


@pytest.fixture(params=[Workspace, WindowsFolder])
def workspace(request, tmp_path):
    root = tmp_path / "workspace"
    (root / "sub").mkdir(parents=True)
    (root / "sub/图.txt").write_text("inside")
    (tmp_path / "canary").write_text("outside")
    (root / "link").symlink_to(tmp_path / "canary")
    (root / "up").symlink_to(tmp_path)
    os.mkfifo(root / "pipe")
    return Workspace(root, "/workspace") if request.param is Workspace else WindowsFolder(root)


@pytest.mark.parametrize("path", ["sub/图.txt", "./sub//图.txt", "{}/sub/图.txt"])
def test_a_file_inside(workspace, path):
    with workspace.open(path.format(workspace.seen_as)) as file:
        assert file.read() == b"inside"


@pytest.mark.parametrize("path", ["link", "up/canary", "../canary", "/canary", "pipe", "sub", "", "a\0b", "missing"])
def test_anything_else_is_refused(workspace, tmp_path, path):
    with pytest.raises(WorkspaceError) as error:
        workspace.open(path)
    assert str(tmp_path) not in str(error.value)


def test_a_new_file_replaces_nothing_and_follows_no_link(workspace, tmp_path):
    paths = []
    for name in ("../图.txt", "图.txt"):
        path, file = workspace.create("sub", name)
        file.close()
        paths.append(path)
    assert paths == ["sub/图-2.txt", "sub/图-3.txt"]
    with pytest.raises(WorkspaceError):
        workspace.create("up/new", "a")
    assert not (tmp_path / "new").exists()
    workspace.remove(paths[0])
    assert sorted(os.listdir(tmp_path / "workspace/sub")) == ["图-3.txt", "图.txt"]


def test_on_windows_a_name_chooses_no_drive_stream_or_device(tmp_path):
    names = {"C:a.txt": "C_a.txt", "b:c": "b_c", "nul": "_nul", "COM1.tar.gz": "_COM1.tar.gz", "what?.": "what__"}
    for name, expected in (names | {"console.log": "console.log"}).items():
        path, file = WindowsFolder(tmp_path).create("in", name)
        file.close()
        assert path == f"in/{expected}" and (tmp_path / path).exists()


@given(st.text(st.characters() | st.sampled_from("./\\\0\ud83d")), st.sampled_from([1, 100]))
def test_any_name_becomes_one_that_a_file_can_have(name, times):
    safe = safe_name(name * times)
    assert safe not in ("", ".", "..")
    assert not set(safe) & set("/\\\0\n")
    assert len(safe.encode()) <= 255
