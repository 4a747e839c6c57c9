"""What a peer can leave in its workspace."""

import io
import os
import stat
import subprocess
import sys
import tarfile

import pytest

from dsh_a2a.admin.backup import archive
from dsh_a2a.admin.backup.archive import MAX_DEPTH, Packer, Unpacker
from dsh_a2a.sandbox.deletion import delete, opened
from tests.dsh.support import needs_jail

SECRET = b"only the operator may read this"
HUGE = 1 << 40


def pack(folder):
    packer = Packer(output := io.BytesIO())
    packer.add("top", folder)
    packer.finish()
    return packer, output.getvalue()


def unpack(packed, folder):
    folder.mkdir()
    unpacker = Unpacker(io.BytesIO(packed))
    with opened(folder) as root:
        while unpacker.next_name():
            unpacker.unpack(root)
        unpacker.finish("", root)


def described(top):
    """Of a large file, only the places where these tests write."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            status = os.lstat(path)
            facts = [stat.S_IFMT(status.st_mode)]
            if stat.S_ISLNK(status.st_mode):
                facts.append(os.readlink(path))
            else:
                facts += [status.st_mode & 0o777, int(status.st_mtime)]
            if stat.S_ISREG(status.st_mode):
                with open(path, "rb") as file:
                    content = [os.pread(file.fileno(), 1 << 22, at) for at in (0, HUGE // 2)]
                facts += [status.st_nlink, status.st_size, content]
            found[os.path.relpath(path, top)] = facts
    return found


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_bytes(SECRET)
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


def test_odd_content_comes_back_as_it_was_and_takes_no_more_room(workspace, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarInfo, "replace", raising=False)  # as in Debian 12's Python 3.11.2
    (workspace / "to-a-file").symlink_to(tmp_path / "private/key")
    (workspace / "to-a-folder").symlink_to("../private/")
    (workspace / "to-itself").symlink_to("to-itself")
    (workspace / "random").write_bytes(os.urandom((1 << 20) + 7))
    for name in ("line\nbreak", "-rf", "长" * 85, os.fsdecode(b"\xff\xfe")):
        os.link(workspace / "random", workspace / name)
    (workspace / "read-only").mkdir()
    with open(workspace / "read-only" / ("sparse" * 30), "wb") as file:
        for position in (5, HUGE // 2 + 5):
            file.seek(position)
            file.write(b"data")
        file.truncate(HUGE)
    with open(workspace / "only-a-hole", "wb") as file:
        file.truncate(HUGE)
    (workspace / "empty").touch()
    os.utime(workspace / "empty", (0, -1))
    (workspace / "empty").chmod(0o4755)
    (workspace / "read-only").chmod(0o555)
    expected = described(workspace)
    os.mkfifo(workspace / "pipe")

    _, packed = pack(workspace)
    assert SECRET not in packed and len(packed) < 2 << 20
    unpack(packed, tmp_path / "ours")
    (tmp_path / "tar").mkdir()
    subprocess.run(["tar", "-xp", "--warning=none", "-C", tmp_path / "tar"], input=packed, check=True)
    for copy in (tmp_path / "ours/top", tmp_path / "tar/top"):
        assert {name for name, facts in described(copy).items() if facts != expected[name]} == set()
        assert described(copy).keys() == expected.keys()
        assert (copy / "only-a-hole").stat().st_blocks == 0 and not (copy / "empty").stat().st_mode & stat.S_ISUID


def test_a_tree_that_is_too_deep_is_cut_off_and_named(workspace, tmp_path):
    for name, levels in (("a", 3 * MAX_DEPTH), ("b" * 250, 30)):
        folder = os.open(workspace, os.O_RDONLY)
        for _ in range(levels):
            os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
            os.close(parent)
        os.close(folder)
    packer, packed = pack(workspace)
    delete(workspace)
    assert [name.count("/") for name in packer.too_deep] == [16, MAX_DEPTH + 1]
    unpack(packed, tmp_path / "copy")
    assert (tmp_path / "copy/top").joinpath(*"a" * MAX_DEPTH).is_dir()


def test_a_folder_that_becomes_a_link_or_a_file_that_shrinks_leads_nowhere(workspace, tmp_path, monkeypatch):
    (workspace / "folder").mkdir()
    (workspace / "folder/key").write_text("the peer's own")
    (workspace / "shrinking").write_text("0123456789")
    names_in, pread = archive.names_in, os.pread

    def swapping(folder):
        if (names := names_in(folder)) == ["key"]:
            (workspace / "folder").rename(workspace / "moved")
            (workspace / "folder").symlink_to(tmp_path / "private")
        return names

    with monkeypatch.context() as patch:
        patch.setattr(archive, "names_in", swapping)
        patch.setattr(os, "pread", lambda *arguments: os.truncate(workspace / "shrinking", 4) or pread(*arguments))
        packer, packed = pack(workspace)
    unpack(packed, tmp_path / "copy")
    assert (tmp_path / "copy/top/folder/key").read_text() == "the peer's own"
    assert packer.shrunk == ["top/shrinking"] and (tmp_path / "copy/top/shrinking").read_text() == "0123" + "\0" * 6


@needs_jail
def test_what_its_owner_has_locked_is_packed_and_stays_locked(workspace):
    (workspace / "locked").mkdir()
    (workspace / "locked/file").write_text("kept")
    (workspace / "locked/file").chmod(0)
    (workspace / "locked").chmod(0)
    program = f"import sys, {archive.__name__} as a; p = a.Packer(sys.stdout.buffer); p.add('top', '.'); p.finish()"
    unprivileged = ["bwrap", "--unshare-user", "--uid", "1000", "--cap-drop", "ALL", "--dev-bind", "/", "/"]
    packed = subprocess.check_output([*unprivileged, sys.executable, "-c", program], cwd=workspace)
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        assert [member.mode for member in tar][1:] == [0, 0] and tar.extractfile("top/locked/file").read() == b"kept"
    assert stat.S_IMODE((workspace / "locked").stat().st_mode) == 0
    delete(workspace)


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("top/link/new", tarfile.REGTYPE, ""),
        ("top/../../private/new", tarfile.REGTYPE, ""),
        ("{private}/new", tarfile.REGTYPE, ""),
        ("top/link", tarfile.DIRTYPE, ""),
        ("..", tarfile.DIRTYPE, ""),
        ("top/hard", tarfile.LNKTYPE, "top/link/key"),
        ("top/pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_no_member_is_unpacked_outside_the_folder(workspace, tmp_path, name, kind, target):
    (workspace / "link").symlink_to(private := tmp_path / "private")
    member = tarfile.TarInfo(name.format(private=private))
    member.type, member.linkname = kind, target
    before = described(private)
    with pytest.raises((tarfile.ReadError, FileExistsError)):
        unpack(pack(workspace)[1][:-1024] + member.tobuf() + bytes(1024), tmp_path / "copy")
    assert described(private) == before


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.DIRTYPE])
def test_the_latest_time_that_a_file_system_can_hold_does_not_stop_a_restore(tmp_path, kind):
    info = tarfile.TarInfo("late")
    info.type, info.mtime = kind, (1 << 63) - 1
    unpack(info.tobuf() + bytes(1024), tmp_path / "copy")
    assert (tmp_path / "copy/late").stat().st_mtime >= (1 << 31) - 1
