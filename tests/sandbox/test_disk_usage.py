"""A folder's size, whatever its owner does to hide it."""

import os
import random
import subprocess
import sys

import pytest

from dsh_a2a.sandbox import disk_usage
from dsh_a2a.sandbox.deletion import delete
from dsh_a2a.sandbox.disk_usage import ENTRY_BYTES, measure

MB = 1 << 20


def as_program(root):
    """In a user namespace that maps nobody, root is bound by permissions like any owner."""
    wrapper = ["unshare", "--user"] if os.geteuid() == 0 else []
    printed = subprocess.check_output([*wrapper, sys.executable, "-I", "-S", disk_usage.__file__, root])
    return int(printed.split()[0])


def counted(path):
    return max(os.lstat(path).st_blocks * 512, ENTRY_BYTES)


@pytest.mark.parametrize("seed", range(3))
def test_each_file_counts_once_and_no_link_is_followed(tmp_path, seed):
    chance, root = random.Random(seed), tmp_path / "root"
    root.mkdir()
    (tmp_path / "outside").write_bytes(bytes(MB))
    folders, files, others = [root], [], []
    for number in range(300):
        path = chance.choice(folders[-2:]) / str(number)
        match chance.choice(["folder", "folder", "file", "sparse", "link", "hard link", "pipe"]):
            case "folder":
                path.mkdir()
                folders.append(path)
            case "hard link" if files:
                path.hardlink_to(chance.choice(files))
            case "link":
                path.symlink_to(chance.choice([tmp_path, tmp_path / "outside", root]))
                others.append(path)
            case "pipe":
                os.mkfifo(path)
                others.append(path)
            case kind:
                path.write_bytes(bytes(chance.choice([0, 1, 20_000])))
                os.truncate(path, 1 << 30 if kind == "sparse" else path.stat().st_size)
                files.append(path)
    assert measure(str(root)) == sum(map(counted, [*folders[1:], *files, *others]))
    assert measure(str(root), seconds=0) is None


def test_deep_and_locked_folders_hide_nothing_and_stay_locked(tmp_path):
    root, depth = tmp_path / "root", 1100  # its path is too long to name
    root.mkdir()
    folder = os.open(root, os.O_RDONLY)
    for level in range(depth):
        for name in ("a", "down", "z"):
            os.mkdir(name, dir_fd=folder)
        below = os.open("down", os.O_RDONLY, dir_fd=folder)
        if level % 100 == 0:
            os.fchmod(folder, 0)
        os.close(folder)
        folder = below
    os.close(folder)
    try:
        assert as_program(root) == 3 * depth * ENTRY_BYTES
        assert root.stat().st_mode & 0o777 == 0
    finally:
        delete(root)


def test_an_unlinked_file_counts_while_it_is_open(tmp_path):
    with open(tmp_path / "gone", "wb", buffering=0) as file:
        file.write(bytes(MB))
        (tmp_path / "gone").unlink()
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file, stderr=file)
    with child:
        assert (measure(str(tmp_path)), measure(str(tmp_path), [child.pid])) == (0, MB)
