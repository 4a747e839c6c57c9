"""Which of the host's files `isolation.mounts` may show to a jail. Every peer of the agent can read all of a mount."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dsh_a2a.i18n import Phrase

# A mount may not hide these, nor lie in them.
_OF_THE_JAIL = ("/workspace", "/opt/a2a", "/var/dsh", "/tmp/home", "/proc", "/sys", "/dev", "/run")
_SYSTEM_SECRETS = (
    *("shadow", "gshadow", "ssh", "sudoers", "sudoers.d", "krb5.keytab", "environment", "letsencrypt", "kubernetes"),
    *("ssl/private", "pki/tls/private", "maven/settings.xml"),
)
_KEYS = (".ssh", ".gnupg", ".aws", ".netrc", ".git-credentials", ".pypirc", ".pgpass", ".credentials.yaml")
_HOME_SECRETS = (
    *_KEYS,
    *(".azure", ".kube", ".docker", ".npmrc", ".gitconfig", ".password-store", ".vault-token", ".terraform.d", ".dsh"),
    *(".config/gh", ".config/gcloud", ".config/git", ".config/pip", ".config/uv", ".config/containers", ".pip"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".gem/credentials"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".local/share/keyrings", ".cache/huggingface/token"),
    *(".mozilla", ".bash_history", ".zsh_history"),
)
# A toolchain may keep these in its own folder, where they are harmless until they are given a password.
_TOOL_SETTINGS = (
    *("/pip.conf", "/uv.toml", "/npmrc", "/.npmrc", "/.yarnrc.yml", "/.condarc", "/condarc", "/settings.xml"),
    *("/gradle.properties", "/credentials.toml", "/.git/config", "/.env"),
)
PASSWORD = re.compile(
    rb"""
    ://[^/\s:@]+:[^/\s@$][^/\s@]*@ | https?://[\w-]{20,}@ | /t/[\w-]{20,}/  # in a URL; the last is conda's way
    | (_authToken|_auth|_password)\s*=\s*[^\s$] | <password>[^<$]
    | (?i:token|password|secret|[_.]key)[ \t]*[=:][ \t]*["']?[\w+-][\w+/=-]{15}
    """,
    re.VERBOSE,
)
_COMMENT = re.compile(rb"<!--.*?-->|^\s*[#;][^\n]*", re.DOTALL | re.MULTILINE)
_SETTINGS_BYTES = 1 << 16


class Exposed(NamedTuple):
    path: Path
    why: str


def places(path: Path) -> list[Path]:
    """Where a jail finds a mount: at its real path, and where that is reached by a link, at the written one too."""
    return list(dict.fromkeys([Path(os.path.realpath(path)), Path(os.path.abspath(path))]))


def refusal(path: Path, private: Iterable[tuple[Path, str]]) -> str:
    """Why `path` may not be mounted, judged by its place alone. `private` holds real paths, each with what it is."""
    for place in places(path):
        if own := next((each for each in _OF_THE_JAIL if _overlap(place, Path(each))), None):
            return Phrase(
                "mount.overlap",
                "It overlaps {path}, which is the jail's own. Name the toolchain's own folder, outside that.",
                path=own,
            )
        for secret, what in (*private, *_well_known(place)):
            if _overlap(place, secret):
                return Phrase(
                    "mount.exposes",
                    "Peers can read a mount, so it would expose {what}. Name the toolchain's own folder.",
                    what=what,
                )
    return ""


def exposed_in(path: Path) -> Exposed | None:
    """The first thing in `path` that no jail may be shown. It blocks for as long as the walk takes.

    A link in it is harmless, since it leads only to what the jail can see anyway.
    """
    for entry in _entries(os.path.realpath(path)):
        if entry.is_symlink():
            continue
        if not (entry.is_dir() or entry.is_file()):
            return Exposed(
                Path(entry.path),
                Phrase("mount.special", "is a socket, a pipe or a device, which would let a peer out of the jail"),
            )
        if entry.name in _KEYS or (entry.path.endswith(_TOOL_SETTINGS) and _has_password(entry.path)):
            return Exposed(
                Path(entry.path), Phrase("mount.credentials", "holds credentials, which every peer could read")
            )
    return None


def socket_refusal(path: Path) -> str:
    """Quicker than `exposed_in`: it knows only the sockets that this machine's programs listen on now."""
    with suppress(OSError), open("/proc/net/unix", errors="replace") as table:
        inside = tuple(f"{place}/" for place in places(path))
        for line in table:
            name = line.rstrip("\n").split(maxsplit=7)[-1]
            if name.startswith(inside) and os.path.exists(name):
                return Phrase(
                    "mount.socket",
                    "{path} is a socket, which would let a peer out of the jail. Move it out.",
                    path=name,
                )
    return ""


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _well_known(place: Path) -> Iterator[tuple[Path, str]]:
    homes = {Path(os.path.expanduser("~")), Path("/root")}
    if place.is_relative_to("/home"):
        homes.add(Path(*(*place.parts, "*")[:3]))
    paths = [Path("/etc", name) for name in _SYSTEM_SECRETS] + [home / name for home in homes for name in _HOME_SECRETS]
    return ((each, str(path)) for path in paths for each in places(path))


def _entries(real: str) -> Iterator[os.DirEntry[str]]:
    """What is at a path, and all beneath it. A jail cannot list a folder that the server cannot."""
    with suppress(OSError), os.scandir(os.path.dirname(real)) as beside:
        yield from (entry for entry in beside if entry.path == real)
    pending = [real]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)


def _has_password(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(PASSWORD.search(_COMMENT.sub(b"", file.read(_SETTINGS_BYTES))))
    return False
