"""A bubblewrap jail: no network, no capabilities, and of the host's files only its programs and what is mounted."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import cache
from pathlib import Path

from dsh_a2a.background import until_tick

from . import etc, remount
from .interface import (
    HOME,
    SYSTEM,
    TMP,
    Endpoint,
    Forward,
    Mount,
    Probe,
    Remount,
    SandboxProcess,
    SandboxSpec,
    start_child,
)
from .memory import SEGMENTS_DESCRIPTOR, SEGMENTS_FILE

_KILL_SECONDS = 10
_COUNT_SECONDS = 0.1
_SHM_BYTES = 64 << 20
# The limit is set inside the jail's user namespace, where only the jail's own processes count against it. A higher
# score makes the kernel end a jail, and not the server, when memory runs out.
_ENTRY = (
    'ulimit -c 0; [ "$0" = 0 ] || ulimit -u "$0"; echo 500 >/proc/self/oom_score_adj; '
    f'[ ! -r {SEGMENTS_FILE} ] || exec {SEGMENTS_DESCRIPTOR}<{SEGMENTS_FILE}; exec "$@"'
)


@cache
def probe() -> Probe:
    """Whether a jail really starts here. It blocks for some milliseconds, once."""
    if sys.platform != "linux":
        return Probe(False, "bubblewrap runs only on Linux.")
    if not shutil.which("bwrap"):
        return Probe(False, "bubblewrap is not installed. Install the package `bubblewrap`, version 0.8 or later.")
    try:
        spec = SandboxSpec(["true"], {"PATH": "/usr/bin:/bin"}, Path("/"))
        done = subprocess.run(_command(spec, ()), env=spec.env, capture_output=True, input=b"", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Probe(False, f"bubblewrap does not start: {error}.")
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:300]
        return Probe(False, f"bubblewrap failed ({said}). It needs version 0.8 or later, and user namespaces allowed.")
    return Probe(True)


def path_inside(mount: Mount) -> str:
    return mount.target


def listen(folder: Mount, name: str, port: int) -> tuple[socket.socket, Endpoint]:
    listener = socket.socket(socket.AF_UNIX)
    # It is bound through a descriptor, as the folder's path may be too long for a socket's.
    descriptor = os.open(folder.source, os.O_RDONLY | os.O_DIRECTORY)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{name}")
    finally:
        os.close(descriptor)
    return listener, Endpoint(f"http://127.0.0.1:{port}", Forward(port, f"{folder.target}/{name}"))


async def spawn(spec: SandboxSpec, stdin: int, output: int) -> SandboxProcess:
    in_etc = await asyncio.to_thread(etc.mounts, spec.folder, spec.env.get("http_proxy"))
    near, far = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=near)
    with closing(writer):
        with far:
            argv = _command(spec, in_etc, "--info-fd", str(far.fileno()))
            # --die-with-parent follows the thread that spawns, so this must stay on the event loop's.
            child = await start_child(argv, spec, stdin, output, [far.fileno()])
        unfinished = SandboxProcess(child)
        try:
            # With no report bubblewrap has failed, and its output says why.
            report = await reader.read()
            return _Jail(child, json.loads(report)["child-pid"], spec.isolation.max_processes) if report else unfinished
        except BaseException:
            await unfinished.kill()
            raise


class _Jail(SandboxProcess):
    has_init = True

    def __init__(self, child: asyncio.subprocess.Process, init: int, max_processes: int) -> None:
        """`init` is the host's id for the jail's first process."""
        super().__init__(child)
        self.first_pid, self._max_processes = init, max_processes
        self.memory_folders = [f"/proc/{init}/root{folder}" for folder in (TMP, "/dev/shm")]

    async def wait_for_excess_processes(self) -> None:
        # The kernel applies the limit to every user but root.
        if not self._max_processes or os.geteuid() != 0:
            return await super().wait_for_excess_processes()
        while self.count_processes() <= self._max_processes:
            await asyncio.sleep(until_tick(_COUNT_SECONDS))

    def prepare_remount(self) -> AbstractAsyncContextManager[Remount]:
        return remount.prepare(self.first_pid)

    async def kill(self) -> None:
        """Returns when every process in the jail is gone."""
        if self._child.returncode is None:
            # bubblewrap outlives its first process, which in turn outlives all the others.
            with suppress(ProcessLookupError):
                os.kill(self.first_pid, signal.SIGKILL)
        await self._kill_after(_KILL_SECONDS)

    def count_processes(self) -> int:
        """Until the jail is built, its first process still sees the host's /proc."""
        try:
            return sum(map(str.isdigit, os.listdir(f"/proc/{self.first_pid}/root/proc")))
        except OSError:
            return 0


def _command(spec: SandboxSpec, in_etc: Iterable[Mount], *options: str) -> list[str]:
    isolation = spec.isolation
    tmp_size = ["--size", str(isolation.max_tmp_bytes)] if isolation.max_tmp_bytes else []
    shm_size = ["--size", str(min(isolation.max_tmp_bytes or _SHM_BYTES, _SHM_BYTES))]
    return [
        *(shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--disable-userns"),
        *("--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "a2a"),
        *("--die-with-parent", "--new-session"),
        *_system(),
        *_binds(in_etc),
        *_covers(spec.hidden),
        *("--proc", "/proc", "--dev", "/dev", *shm_size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
        *(*tmp_size, "--tmpfs", TMP, "--dir", HOME),
        *(option for folder in spec.empty_folders for option in _empty(folder)),
        *_binds(spec.mounts),
        *options,
        *("--remount-ro", "/", "--chdir", "/"),
        *("--", "bash", "--norc", "-c", _ENTRY, str(isolation.max_processes), *spec.program),
    ]


def _system() -> list[str]:
    options = []
    for path in SYSTEM:
        options += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    return options


def _binds(mounts: Iterable[Mount]) -> list[str]:
    options = []
    for mount in mounts:
        options += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.target]
    return options


def _covers(hidden: Iterable[Path]) -> list[str]:
    """Covers what lies among the system's programs. The rest is not in the jail to begin with."""
    options: list[str] = []
    covered: list[Path] = []
    for path in sorted({path.resolve() for path in hidden}):
        if path.exists() and any(map(path.is_relative_to, SYSTEM)) and not any(map(path.is_relative_to, covered)):
            covered.append(path)
            name = str(path)
            options += _empty(name) if path.is_dir() else ["--ro-bind", "/dev/null", name]
    return options


def _empty(folder: str) -> list[str]:
    return ["--tmpfs", folder, "--remount-ro", folder]
