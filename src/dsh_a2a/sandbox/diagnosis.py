"""Why no jail starts on this machine, and the commands that mend it.

Several causes share one error, and a default container has three at once. So the machine's own state names each cause,
and bubblewrap's error only rules out those that it has got past.
"""

import os
import platform
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh_a2a.i18n import Phrase, joined

PROFILE = Path(__file__).with_name("dsh-a2a.apparmor")
ROOT = Path("/")

_PROFILED_PROGRAM = "/usr/bin/bwrap"
_NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
_ENOUGH_NAMESPACES = 15000
_MOUNT_POINTS_IN_PROC = (
    "/proc/sys/fs/binfmt_misc",
    "/proc/fs/nfsd",
    "/proc/xen",
    "/proc/openprom",
)  # these mask nothing

_PROC_REFUSED = re.compile("mount proc.*not permitted")
_NO_CAPABILITY = re.compile("RTM_NEW|[ug]id.map")  # in a namespace that it was allowed to make
_CALL_REFUSED = re.compile("No permissions|not permitted|not implemented|family not supported|status (-31|159)")
_LIMIT_REACHED = re.compile("ENOSPC|(namespace|unshare).*No space")

# By the ids of os-release(5): the command, and the package that has libseccomp.
_INSTALLERS = {
    "debian": ("apt-get install", "libseccomp2"),
    "fedora": ("dnf install", "libseccomp"),
    "suse": ("zypper install", "libseccomp2"),
    "arch": ("pacman -S", "libseccomp"),
}


class _Options(NamedTuple):
    """What takes each of a container's restrictions off, or for systemd, what puts it on."""

    seccomp: str
    proc: str
    apparmor: str  # with the name of a profile to fill in


_DOCKER = _Options(
    "--security-opt seccomp=deploy/seccomp.json", "--security-opt systempaths=unconfined", "--security-opt apparmor={}"
)
_PODMAN = _DOCKER._replace(proc="--security-opt unmask=ALL")
_KUBERNETES = _Options(
    "seccompProfile: {type: Localhost, localhostProfile: dsh-a2a.json}",
    "procMount: Unmasked",
    "appArmorProfile: {}",
)
_SYSTEMD = _Options(
    "RestrictNamespaces= SystemCallFilter= RestrictAddressFamilies= ProtectHostname=",
    "ProtectKernelTunables= ProtectKernelLogs= ProtectHostname= ProcSubset=",
    "AppArmorProfile=",
)


def missing(name: str) -> str:
    """`name` is bubblewrap or libseccomp."""
    release: dict[str, str] = {}
    with suppress(OSError):
        release = platform.freedesktop_os_release()
    ids = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    installer, library = next((_INSTALLERS[id] for id in ids if id in _INSTALLERS), _INSTALLERS["debian"])
    command = f"sudo {installer} {library if name == 'libseccomp' else name}"
    return Phrase("jail.missing", "{name} is not installed. Run `{command}`.", name=name, command=command)


def failure(program: str, said: str) -> str:
    """`said` is the error of `program`, which is bubblewrap."""
    causes = [*_sysctls(said), *_restrictions(program, said)]
    unknown = Phrase("jail.unknown", "It needs version 0.6.1 or later, and the right to make user namespaces.")
    return joined([Phrase("jail.failed", "bubblewrap failed ({said}).", said=said), *(causes or [unknown])])


def _sysctls(said: str) -> Iterator[str]:
    limits = [f"user.max_{kind}_namespaces" for kind in _NAMESPACES]
    wanted = {name: _ENOUGH_NAMESPACES for name in limits if _sysctl(name) == "0"}
    if not wanted and _LIMIT_REACHED.search(said):
        # It is used up, or is 0 on the machine and this is a container, which has its own.
        wanted = {limits[0]: _ENOUGH_NAMESPACES}
    if _sysctl(switch := "kernel.unprivileged_userns_clone") == "0":
        wanted[switch] = 1
    if wanted:
        lines = " ".join(f"{name}={value}" for name, value in wanted.items())
        file = "/etc/sysctl.d/99-dsh-a2a.conf"
        yield Phrase(
            "jail.sysctl",
            "The sysctl {names} forbids the namespaces that it needs. On the machine itself, run `{command}`.",
            names=list(wanted),
            command=f"printf '%s\\n' {lines} | sudo tee -a {file} && sudo sysctl -p {file}",
        )


def _restrictions(program: str, said: str) -> Iterator[str]:
    """Those of AppArmor, a container or a systemd unit."""
    options, mounts_work = _options(), bool(_PROC_REFUSED.search(said))
    restricts_namespaces = _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1"
    profile = _read("proc/self/attr/apparmor/current")
    is_confined = profile.endswith("(enforce)") and not mounts_work
    is_restricted = restricts_namespaces and profile == "unconfined" and bool(_NO_CAPABILITY.search(said))
    is_filtered = bool(re.search(r"^Seccomp:\s+2", _read("proc/self/status"), re.MULTILINE))
    is_container = options is not _SYSTEMD and (options is not _DOCKER or (ROOT / ".dockerenv").exists())

    changes = []
    if is_filtered and _CALL_REFUSED.search(said) and not (mounts_work or _NO_CAPABILITY.search(said)):
        yield Phrase("jail.seccomp", "A seccomp filter forbids system calls that it needs.")
        changes.append(options.seccomp)
    if masked := _masked_in_proc():
        yield Phrase("jail.maskedProc", "/proc is masked at {path}, so a jail cannot have its own.", path=masked)
        changes.append(options.proc)
    if is_confined:
        yield Phrase("jail.confined", "The AppArmor profile {name} confines it.", name=profile.rpartition(" ")[0])
    if is_restricted or (is_confined and restricts_namespaces):
        yield _profile_advice(program, is_container)
    if is_confined or (is_restricted and is_container):
        changes.append(options.apparmor.format(_profile_name(options, ours=restricts_namespaces)))
    if changes:
        yield _change_advice(options, changes)


def _profile_advice(program: str, is_container: bool) -> str:
    installed = "/etc/apparmor.d/dsh-a2a"
    source = f"src/dsh_a2a/sandbox/{PROFILE.name}" if is_container else shlex.quote(str(PROFILE))
    command = f"sudo install -m 644 {source} {installed} && sudo apparmor_parser -r {installed}"
    cause = Phrase("jail.apparmor", "AppArmor restricts user namespaces.")
    if is_container:
        where = Phrase("jail.onHost", "In a clone of dsh-a2a on the machine itself, run `{command}`.", command=command)
        return joined([cause, where])
    advice = [cause, Phrase("jail.allow", "To allow them for bubblewrap, run `{command}`.", command=command)]
    if os.path.realpath(program) != _PROFILED_PROGRAM:
        advice.append(
            Phrase(
                "jail.otherProgram",
                "That profile is for {usual}, so first put {program} in its place there.",
                usual=_PROFILED_PROGRAM,
                program=os.path.realpath(program),
            )
        )
    return joined(advice)


def _profile_name(options: _Options, *, ours: bool) -> str:
    if options is _KUBERNETES:
        return "{type: Localhost, localhostProfile: dsh-a2a}" if ours else "{type: Unconfined}"
    return "dsh-a2a" if ours else "unconfined"


def _change_advice(options: _Options, changes: list[str]) -> str:
    if options is _SYSTEMD:
        return Phrase(
            "jail.systemd",
            "Run `sudo systemctl edit --full dsh-a2a`, and remove whichever of these the unit has: {options}.",
            options=list(dict.fromkeys(" ".join(changes).split())),
        )
    if options is _KUBERNETES:
        return Phrase(
            "jail.kubernetes",
            "Give the pod `hostUsers: false`, and the container `securityContext: {context}`, as in deploy/kubernetes "
            "of dsh-a2a's repository.",
            context=f"{{{', '.join(changes)}}}",
        )
    return Phrase(
        "jail.container", "Start the container, in a clone of dsh-a2a, with `{options}`.", options=" ".join(changes)
    )


def _options() -> _Options:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return _KUBERNETES
    if (ROOT / "run/.containerenv").exists():
        return _PODMAN
    return _SYSTEMD if "INVOCATION_ID" in os.environ else _DOCKER


def _masked_in_proc() -> str:
    """The first path that is, if any. The kernel mounts a new /proc only for those who can see all of one already."""
    for line in _read("proc/self/mountinfo").splitlines():
        path = line.split()[4]
        if path == "/proc" and "subset=pid" in line:
            return "/proc/sys"
        if path.startswith("/proc/") and path not in _MOUNT_POINTS_IN_PROC:
            return path
    return ""


def _sysctl(name: str) -> str:
    return _read(f"proc/sys/{name.replace('.', '/')}")


def _read(path: str) -> str:
    with suppress(OSError):
        return (ROOT / path).read_text(errors="replace").strip()
    return ""
