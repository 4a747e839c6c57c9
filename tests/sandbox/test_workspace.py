import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a.sandbox.workspace import Workspace, WorkspaceError, safe_name


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path / "workspace"
    (root / "sub").mkdir(parents=True)
    (root / "sub/图.txt").write_text("inside")
    (tmp_path / "canary").write_text("outside")
    (root / "link").symlink_to(tmp_path / "canary")
    (root / "up").symlink_to(tmp_path)
    os.mkfifo(root / "pipe")
    return Workspace(root, "/workspace")


@pytest.mark.parametrize("path", ["sub/图.txt", "./sub//图.txt", "/workspace/sub/图.txt"])
def test_a_file_inside(workspace, path):
    with workspace.open(path) as file:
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


@given(st.text(st.characters() | st.sampled_from("./\\\0\ud83d")), st.sampled_from([1, 100]))
def test_any_name_becomes_one_that_a_file_can_have(name, times):
    safe = safe_name(name * times)
    assert safe not in ("", ".", "..")
    assert not set(safe) & set("/\\\0\n")
    assert len(safe.encode()) <= 255
