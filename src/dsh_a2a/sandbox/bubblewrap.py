"""A bubblewrap jail: no network, no capabilities, and of the host's files only its programs and what is mounted.

Every version from 0.6.1 gives the same jail, with the same limits and the same seccomp filter.
"""

import asyncio
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, closing, suppress
from functools import cache
from pathlib import Path
from typing import Any

from dsh_a2a.background import until_tick
from dsh_a2a.i18n import Phrase

from . import diagnosis, etc, remount, seccomp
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
_SHM, _SHM_BYTES = "/dev/shm", 64 << 20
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
        return Probe(False, Phrase("jail.notLinux", "bubblewrap runs only on Linux."))
    if not (program := shutil.which("bwrap")):
        return Probe(False, diagnosis.missing("bubblewrap"))
    try:
        with tempfile.TemporaryDirectory() as folder, seccomp.opened() as rules:
            spec = SandboxSpec(["true"], {"PATH": "/usr/bin:/bin"}, Path(folder))
            done = _run(_command(spec, (), rules.fileno()), env=spec.env, pass_fds=[rules.fileno()])
    except seccomp.LibraryMissing:
        return Probe(False, diagnosis.missing("libseccomp"))
    except (OSError, subprocess.TimeoutExpired) as error:
        return Probe(False, Phrase("jail.noStart", "bubblewrap does not start: {error}.", error=error))
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:300] or f"status {done.returncode}"
        return Probe(False, diagnosis.failure(program, said))
    return Probe(True)


def _run(argv: list[str], **options: Any) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(argv, capture_output=True, input=b"", timeout=20, **options)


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
        with far, seccomp.opened() as rules:
            argv = _command(spec, in_etc, rules.fileno(), "--info-fd", str(far.fileno()))
            # --die-with-parent follows the thread that spawns, so this must stay on the event loop's.
            child = await start_child(argv, spec, stdin, output, [far.fileno(), rules.fileno()])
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
        self.memory_folders = [f"/proc/{init}/root{folder}" for folder in (TMP, _SHM)]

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


def _command(spec: SandboxSpec, in_etc: Iterable[Mount], rules: int, *options: str) -> list[str]:
    """`rules` is a descriptor of the seccomp filter."""
    isolation, program = spec.isolation, shutil.which("bwrap") or "bwrap"
    sizes = {TMP: isolation.max_tmp_bytes, _SHM: min(isolation.max_tmp_bytes or _SHM_BYTES, _SHM_BYTES)}
    start, tmpfs = (
        _start(program, sizes) if _has_limits(program) else _start_without_limits(program, sizes, spec.folder)
    )
    return [
        *(*start, "--unshare-all", "--unshare-user", "--seccomp", str(rules)),
        *("--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "a2a"),
        *("--die-with-parent", "--new-session"),
        *_system(),
        *_binds(in_etc),
        *_covers(spec.hidden),
        *("--proc", "/proc", "--dev", "/dev", *tmpfs, "--remount-ro", "/dev", "--dir", HOME),
        *(option for folder in spec.empty_folders for option in _empty(folder)),
        *_binds(spec.mounts),
        *options,
        *("--remount-ro", "/", "--chdir", "/"),
        *("--", "bash", "--norc", "-c", _ENTRY, str(isolation.max_processes), *spec.program),
    ]


@cache
def _has_limits(program: str) -> bool:
    """Whether it can bound a tmpfs and the number of user namespaces, as versions from 0.8 can."""
    return b"--disable-userns" in _run([program, "--help"]).stdout


def _start(program: str, sizes: dict[str, int]) -> tuple[list[str], list[str]]:
    """How the command begins, and the options that put a tmpfs of each size at its path. A size of 0 is no bound."""
    options = []
    for path, size in sizes.items():
        options += ["--size", str(size), "--tmpfs", path] if size else ["--tmpfs", path]
    return [program, "--disable-userns"], options


def _start_without_limits(program: str, sizes: dict[str, int], folder: Path) -> tuple[list[str], list[str]]:
    """As `_start`. The limits are set in namespaces around the jail's, by a shell that then becomes bubblewrap."""
    script = ["echo 2 >/proc/sys/user/max_user_namespaces"]  # bubblewrap itself makes two
    mounts = [Mount(folder / "tmpfs" / Path(path).name, path, writable=True) for path in sizes]
    for mount in mounts:
        mount.source.mkdir(parents=True, exist_ok=True)
        flags = "nosuid,nodev,mode=755" + (f",size={size}" if (size := sizes[mount.target]) else "")
        script.append(shlex.join(["mount", "-n", "-t", "tmpfs", "-o", flags, "tmpfs", str(mount.source)]))
    around = ["unshare", "--map-root-user", "--mount", "--propagation", "slave"]
    return [*around, "sh", "-ec", "; ".join([*script, 'exec "$@"']), "sh", program], _binds(mounts)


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
