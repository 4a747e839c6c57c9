"""How much memory a sandbox holds. Every function here blocks, so call it in a thread.

A page counts once, however many processes map it, and whether or not it is also in a file. The pages of files on a disk
do not count, since the kernel can drop them.
"""

import ctypes
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache

from msgspec import Struct

from .processes import Command, ProcessInfo, ProcessTree, numbers_in, read

# This file lists the System V shared memory of whoever opened it. A jail opens it for the host, as this descriptor.
SEGMENTS_FILE, SEGMENTS_DESCRIPTOR = "/proc/sysvipc/shm", 9

_PIDFD_GETFD = 438  # the system call, which Python does not wrap
_INODE_BYTES = 1024  # about what the kernel keeps for each file in memory, even an empty one
_RING_BYTES = 256 << 10  # Node always shares less than this with the kernel, which is not worth a walk of its pages
_SIZE = re.compile(rb"^(\w+):[ \t]+(\d+) kB$", re.MULTILINE)
_MAPPING = re.compile(rb"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ (\w+):(\w+) (\d+).*\n((?:[A-Z].*\n)*)", re.MULTILINE)
_SEGMENT = re.compile(rb"^ *-?\d+ +(\d+) .* (\d+) +(\d+)$", re.MULTILINE)  # its id, bytes in memory, bytes in swap

_FileId = tuple[int, int]  # device and inode


class Memory(Struct):
    by_pid: dict[int, int] = {}
    unowned: int = 0  # in folders and System V segments, which outlast any process

    @property
    def total(self) -> int:
        return self.unowned + sum(self.by_pid.values())

    def of(self, command: Command) -> int:
        return sum(self.by_pid.get(process.pid, 0) for process in command.processes)


class Growth:
    """Adds up each rise in what all the machine's processes hold. No sandbox can grow unless this does."""

    def __init__(self) -> None:
        self._last = self._total = 0

    def total(self) -> int:
        sizes = _sizes(read("/proc/meminfo"))
        held = sum(sizes.get(name, 0) for name in (b"AnonPages", b"Shmem", b"PageTables")) - sizes.get(b"SwapFree", 0)
        self._total, self._last = self._total + max(0, held - self._last), held
        return self._total


def measure(tree: ProcessTree, folders: Sequence[str]) -> Memory:
    """`folders` are the file systems in memory that only this sandbox has."""
    memory, devices = Memory(), set()
    # Until the program runs, the sandbox may still see the host's folders.
    for folder in folders if tree.has_program else ():
        with suppress(OSError):
            usage = os.statvfs(folder)
            devices.add(os.stat(folder).st_dev)
            memory.unowned += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
            memory.unowned += (usage.f_files - usage.f_ffree) * _INODE_BYTES
    segments = _segments(tree.own[-1]) if folders and tree.has_program else {}
    memory.unowned += sum(segments.values())
    files = set(segments)
    for process in tree.every:
        held = _open_memory_files(process)
        memory.by_pid[process.pid] = sum(size for file, size in held.items() if file not in files)
        files |= held.keys()
    # Sharing out pages takes a walk of the page tables, and a program that is alone shares with nobody.
    rollups = {process.pid: read(f"{process.folder}/smaps_rollup") for process in tree.every if tree.commands}
    for process in tree.every:
        rollup = rollups.get(process.pid, b"")
        # Between vfork and exec, a child shows all of its parent's memory as its own.
        if not rollup or rollup != rollups.get(process.parent):
            memory.by_pid[process.pid] += _pages(process, _sizes(rollup), devices, files)
    return memory


def _sizes(text: bytes) -> dict[bytes, int]:
    return {name: int(size) << 10 for name, size in _SIZE.findall(text)}


def _pages(process: ProcessInfo, shares: dict[bytes, int], devices: set[int], files: set[_FileId]) -> int:
    whole = _sizes(read(f"{process.folder}/status"))
    private = shares.get(b"Pss_Anon", shares.get(b"Pss", whole.get(b"RssAnon", 0)))
    shared = shares.get(b"Pss_Shmem", 0) if shares else whole.get(b"RssShmem", 0)
    if shared > _RING_BYTES:
        shared = max(0, shared - _mapped(process, devices, files))
    return private + shared + shares.get(b"SwapPss", whole.get(b"VmSwap", 0)) + whole.get(b"VmPTE", 0)


def _mapped(process: ProcessInfo, devices: set[int], files: set[_FileId]) -> int:
    """The process's share of the pages that have been counted as files."""
    total = 0
    for major, minor, inode, lines in _MAPPING.findall(read(f"{process.folder}/smaps")):
        device = os.makedev(int(major, 16), int(minor, 16))
        if device in devices or (device, int(inode)) in files:
            sizes = _sizes(lines)
            total += max(0, sizes[b"Pss"] - sizes[b"Anonymous"])
    return total


def _segments(program: ProcessInfo) -> dict[_FileId, int]:
    """The size of each System V segment in the program's jail, where the host may take its descriptors."""
    with suppress(OSError), ExitStack() as stack:
        if os.readlink(f"{program.folder}/fd/{SEGMENTS_DESCRIPTOR}") == SEGMENTS_FILE:
            stack.callback(os.close, handle := os.pidfd_open(program.pid))
            if (copy := _libc().syscall(_PIDFD_GETFD, handle, SEGMENTS_DESCRIPTOR, 0)) >= 0:
                stack.callback(os.close, copy)
                text = b""
                while len(text) < 1 << 20 and (piece := os.pread(copy, 1 << 16, len(text))):
                    text += piece
                return {(_segment_device(), int(id)): int(held) + int(out) for id, held, out in _SEGMENT.findall(text)}
    return {}


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _segment_device() -> int:
    """The kernel keeps segments where it keeps these files."""
    with open(os.memfd_create("device"), "rb") as file:
        return os.fstat(file.fileno()).st_dev


def _open_memory_files(process: ProcessInfo) -> dict[_FileId, int]:
    """The size of each file from memfd_create(2), which is in no folder."""
    sizes = {}
    for descriptor in numbers_in(f"{process.folder}/fd"):
        with suppress(OSError):
            if os.readlink(path := f"{process.folder}/fd/{descriptor}").startswith("/memfd:"):
                status = os.stat(path)
                sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sizes
