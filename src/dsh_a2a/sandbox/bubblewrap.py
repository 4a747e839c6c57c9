"""A bubblewrap jail: no network, no capabilities, and of the host's files only its programs and what is mounted."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from msgspec import Struct

from dsh_a2a.config.settings import IsolationSettings

WORKSPACE = "/workspace"  # a session remembers its folder, so this never varies
HOME = "/tmp/home"
PASSWD = f"agent:x:1000:1000::{HOME}:/bin/bash\n"
GROUP = "agent:x:1000:\n"
HOSTS = "127.0.0.1 localhost a2a\n::1 localhost\n"

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
# What programs need of /etc. None of it holds a secret or names a user.
_ETC = (
    "alternatives",
    "ld.so.cache",
    "localtime",
    "fonts",
    "ssl/certs",
    "ssl/cert.pem",
    "pki/tls/certs",
    "pki/ca-trust/extracted",
    "ca-certificates/extracted",
)
# DSH looks here for optional modules as it runs. One that a file tool had written would run with no approval.
_MODULE_FOLDERS = (f"{HOME}/.node_modules", f"{HOME}/.node_libraries")
_SHM_BYTES = 64 << 20
# The limit is set inside the jail's user namespace, where only the jail's own processes count against it. A higher
# score makes the kernel end a jail, and not the server, when memory runs out.
_ENTRY = 'ulimit -c 0; [ "$0" = 0 ] || ulimit -u "$0"; echo 500 >/proc/self/oom_score_adj; exec "$@"'


class Probe(Struct, frozen=True):
    works: bool
    reason: str = ""  # why not, and what to do


@cache
def probe() -> Probe:
    """Whether a jail really starts here. It blocks for some milliseconds, once."""
    if sys.platform != "linux":
        return Probe(False, "bubblewrap runs only on Linux.")
    if not shutil.which("bwrap"):
        return Probe(False, "bubblewrap is not installed. Install the package `bubblewrap`, version 0.8 or later.")
    try:
        argv = command(IsolationSettings(), [], [], ["true"])
        done = subprocess.run(argv, env={"PATH": "/usr/bin:/bin"}, capture_output=True, input=b"", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return Probe(False, f"bubblewrap does not start: {error}.")
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:300]
        return Probe(False, f"bubblewrap failed ({said}). It needs version 0.8 or later, and user namespaces allowed.")
    return Probe(True)


def command(isolation: IsolationSettings, options: list[str], private: Iterable[Path], program: list[str]) -> list[str]:
    """`options` are bubblewrap's. Any `private` path that lies among the system's programs is covered."""
    tmp_size = ["--size", str(isolation.max_tmp_bytes)] if isolation.max_tmp_bytes else []
    shm_size = ["--size", str(min(isolation.max_tmp_bytes or _SHM_BYTES, _SHM_BYTES))]
    return [
        *(shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--disable-userns"),
        *("--uid", "1000", "--gid", "1000", "--cap-drop", "ALL", "--hostname", "a2a"),
        *("--die-with-parent", "--new-session"),
        *_system(),
        *_covers(private),
        *("--proc", "/proc", "--dev", "/dev", *shm_size, "--tmpfs", "/dev/shm", "--remount-ro", "/dev"),
        *(*tmp_size, "--tmpfs", "/tmp", "--dir", HOME),
        *(option for folder in _MODULE_FOLDERS for option in _empty(folder)),
        *options,
        *("--remount-ro", "/", "--chdir", "/"),
        *("--", "bash", "--norc", "-c", _ENTRY, str(isolation.max_processes), *program),
    ]


def _system() -> list[str]:
    options = []
    for path in _SYSTEM:
        options += ["--symlink", os.readlink(path), path] if os.path.islink(path) else ["--ro-bind-try", path, path]
    for name in _ETC:
        options += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
    return options


def _covers(private: Iterable[Path]) -> list[str]:
    options: list[str] = []
    covered: list[Path] = []
    for path in sorted({path.resolve() for path in private}):
        if path.exists() and any(map(path.is_relative_to, _SYSTEM)) and not any(map(path.is_relative_to, covered)):
            covered.append(path)
            name = str(path)
            options += _empty(name) if path.is_dir() else ["--ro-bind", "/dev/null", name]
    return options


def _empty(folder: str) -> list[str]:
    return ["--tmpfs", folder, "--remount-ro", folder]


def count_processes(init: int) -> int:
    """How many processes the jail holds, given the host's id for its first."""
    try:
        return sum(name.isdigit() for name in os.listdir(f"/proc/{init}/root/proc"))
    except OSError:
        return 0
