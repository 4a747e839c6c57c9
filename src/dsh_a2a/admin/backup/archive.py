"""Packs folders that a jail has written, and may still be writing, into a tar stream, and unpacks them.

No link is followed either way. Holes and hard links stay what they are, so that nothing takes more room than it did.
`tarfile` alone will not do: it writes no holes, and a link that is swapped in leads it out of the folder.
"""

import errno
import os
import stat
import tarfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

MAX_DEPTH, MAX_PATH_BYTES = 200, 4000

_BLOCK, _PIECE = tarfile.BLOCKSIZE, 1 << 20
_LATEST_TIME = 1 << 62  # some file systems hold later ones, which a float rounds to more than can be set
_SIZE_FIELD, _CHECKSUM_FIELD = slice(124, 136), slice(148, 156)


class Packer:
    def __init__(self, output: BufferedIOBase) -> None:
        self.files = 0
        self.unreadable: list[str] = []
        self.too_deep: list[str] = []
        self.shrunk: list[str] = []
        self._output = output
        self._linked: dict[tuple[int, ...], str] = {}  # the first name of each file that has several

    def add_private(self, name: str, content: bytes | None = None) -> None:
        """A file that only its owner may read or, with no content, such a folder."""
        info = tarfile.TarInfo(name)
        info.type, info.mode = (tarfile.DIRTYPE, 0o700) if content is None else (tarfile.REGTYPE, 0o600)
        info.size, info.mtime = len(content or b""), int(time.time())
        self._output.write(info.tobuf() + _padded(content or b""))

    def add(self, name: str, path: Path | str, parent: int | None = None) -> None:
        """With all that is in it, but for pipes, sockets and devices."""
        if name.count("/") > MAX_DEPTH or len(os.fsencode(name)) > MAX_PATH_BYTES:
            return self.too_deep.append(name)
        with ExitStack() as stack:
            try:
                handle = os.open(path, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
                stack.callback(os.close, handle)
                status = os.fstat(handle)
                is_openable = stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)
                descriptor = _open(handle, status, stack) if is_openable else handle
            except FileNotFoundError:
                return
            except PermissionError:
                return self.unreadable.append(name)
            info = tarfile.TarInfo(name)
            info.mode, info.mtime = status.st_mode & 0o777, int(status.st_mtime)
            if stat.S_ISLNK(status.st_mode):
                info.type, info.linkname = tarfile.SYMTYPE, os.readlink("", dir_fd=handle)
                self._output.write(info.tobuf())
            elif stat.S_ISREG(status.st_mode):
                self._add_file(info, descriptor, status)
            elif stat.S_ISDIR(status.st_mode):
                info.type = tarfile.DIRTYPE
                self._output.write(info.tobuf())
                for held in names_in(descriptor):
                    self.add(f"{name}/{held}", held, descriptor)

    def finish(self) -> None:
        self._output.write(bytes(2 * _BLOCK))

    def _add_file(self, info: tarfile.TarInfo, descriptor: int, status: os.stat_result) -> None:
        self.files += 1
        identity = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)  # an inode may be used again
        if status.st_nlink > 1 and (first := self._linked.setdefault(identity, info.name)) != info.name:
            info.type, info.linkname = tarfile.LNKTYPE, first
            self._output.write(info.tobuf())
            return
        info.size = status.st_size
        is_sparse = status.st_blocks * 512 < info.size
        extents = list(_extents(descriptor, info.size)) if is_sparse else [(0, info.size)]
        self._output.write(_sparse_header(info, extents) if is_sparse else info.tobuf())
        is_whole = True
        for position, size in _pieces(extents):
            piece = os.pread(descriptor, size, position)
            is_whole &= len(piece) == size
            self._output.write(piece.ljust(size, b"\0"))
        self._output.write(bytes(-sum(size for _, size in extents) % _BLOCK))
        if not is_whole:
            self.shrunk.append(info.name)


def names_in(folder: Path | int) -> list[str]:
    """Backwards, so that git's refs are read before its objects, and workspaces before the mirrors that they use."""
    return sorted(os.listdir(folder), reverse=True)


def _open(handle: int, status: os.stat_result, stack: ExitStack) -> int:
    """Opens the very thing that `handle` is. If its owner has locked it, it is unlocked until the stack closes."""
    path, mode = f"/proc/self/fd/{handle}", stat.S_IMODE(status.st_mode)
    unlocked = mode | stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(status.st_mode) else 0)

    def lock_again() -> None:
        if stat.S_IMODE(os.fstat(handle).st_mode) == unlocked:
            os.chmod(path, mode)

    if unlocked != mode:
        with suppress(OSError):
            os.chmod(path, unlocked)
            stack.callback(lock_again)
    descriptor = os.open(path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return descriptor


def _extents(descriptor: int, size: int) -> Iterator[tuple[int, int]]:
    """The position and size of each stretch of data, and then an empty one at the end."""
    end = 0
    try:
        while (start := os.lseek(descriptor, end, os.SEEK_DATA)) < size:
            end = min(os.lseek(descriptor, start, os.SEEK_HOLE), size)
            yield start, end - start
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
    yield size, 0


def _sparse_header(info: tarfile.TarInfo, extents: list[tuple[int, int]]) -> bytes:
    """In GNU tar's sparse format 1.0, where the data starts with a list of the extents."""
    listed = _padded(b"%d\n" % len(extents) + b"".join(b"%d\n%d\n" % extent for extent in extents))
    fields = {"major": "1", "minor": "0", "name": info.name, "realsize": str(info.size)}
    stand_in = tarfile.TarInfo("sparse")
    stand_in.mode, stand_in.mtime = info.mode, info.mtime
    stand_in.pax_headers = {f"GNU.sparse.{key}": value for key, value in fields.items()}
    header = stand_in.tobuf()
    # The size is written in binary. `tarfile` would put one of 8 GiB in a field of its own, which it then misreads.
    block = bytearray(header[-_BLOCK:])
    block[_SIZE_FIELD] = b"\x80" + (len(listed) + sum(size for _, size in extents)).to_bytes(11)
    block[_CHECKSUM_FIELD] = b" " * 8
    block[_CHECKSUM_FIELD] = b"%06o\0 " % sum(block)
    return header[:-_BLOCK] + block + listed


def _pieces(extents: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for start, size in extents:
        for position in range(start, start + size, _PIECE):
            yield position, min(_PIECE, start + size - position)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % _BLOCK)


class Unpacker:
    """Puts each member in a folder that it has made itself, and replaces nothing, so none can land elsewhere."""

    def __init__(self, source: IO[bytes]) -> None:
        self._tar = tarfile.open(fileobj=source, mode="r|")  # noqa: SIM115 - it holds nothing but `source`
        self._folders: dict[str, tuple[int, float]] = {}  # the mode and time of each

    def next_name(self) -> str | None:
        self._member = self._tar.next()
        self._tar.members.clear()  # type: ignore[attr-defined]  # or it would keep millions
        return self._member.name if self._member else None

    def unpack(self, root: int) -> None:
        """Makes the member that `next_name` has found. A folder stays open to its owner until `finish`."""
        member = self._member
        assert member
        member.mtime = min(member.mtime, _LATEST_TIME)
        for name in (member.name, *[member.linkname] * member.islnk()):
            if "/" in name and name.rpartition("/")[0] not in self._folders:
                raise tarfile.ReadError(f"{name!r} is not in a folder of the backup")
        if member.isdir():
            os.mkdir(member.name, 0o700, dir_fd=root)
            self._folders[member.name] = member.mode & 0o777, member.mtime
        elif member.issym():
            os.symlink(member.linkname, member.name, dir_fd=root)
        elif member.islnk():
            os.link(member.linkname, member.name, src_dir_fd=root, dst_dir_fd=root, follow_symlinks=False)
        elif member.isreg():
            with open(os.open(member.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=root), "wb") as file:
                self._fill(file, member)
        else:
            raise tarfile.ReadError(f"{member.name!r} is no file, folder or link")

    def finish(self, prefix: str, moved_to: int) -> None:
        """Gives their modes and times to the folders whose names begin with `prefix`, and which are now in another."""
        for name, (mode, mtime) in reversed(self._folders.items()):
            if name.startswith(prefix):
                os.utime(name.removeprefix(prefix), (mtime, mtime), dir_fd=moved_to)
                os.chmod(name.removeprefix(prefix), mode, dir_fd=moved_to)

    def _fill(self, file: IO[bytes], member: tarfile.TarInfo) -> None:
        extents = cast("list[tuple[int, int]] | None", member.sparse) or [(0, member.size)]
        for position, size in _pieces(extents):
            file.seek(position)
            if file.write(self._tar.fileobj.read(size)) != size:
                raise tarfile.ReadError("it ends in the middle of a file")
        file.truncate(member.size)
        os.fchmod(file.fileno(), member.mode & 0o777)
        os.utime(file.fileno(), (member.mtime, member.mtime))
