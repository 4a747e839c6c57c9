"""A jail's /etc: what ordinary tools need of the host's on Debian and Fedora, and files of its own for the rest.

Nothing here may hold a secret or name a user. So the host's settings of git, Maven, pip and npm stay out.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from .interface import HOME, Mount

ETC = Path("/etc")

_SHARED = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "fonts", "terminfo"),
    *("os-release", "debian_version", "fedora-release", "redhat-release", "system-release"),
    *("services", "protocols", "mime.types", "locale.alias"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/tls/openssl.d", "pki/ca-trust/extracted"),
    *("pki/java", "java", "java-*", "openjdk*", "m2.conf", "maven/m2.conf", "maven/logging"),
)
_BUNDLES = ("ssl/certs/ca-certificates.crt", "pki/tls/certs/ca-bundle.crt")  # Debian's and Fedora's
_SECRET_SUFFIXES = (".password", ".key", ".jks", ".p12", ".pfx")
_OWN = {
    "passwd": f"agent:x:1000:1000::{HOME}:/bin/bash\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost a2a\n::1 localhost\n",
    "gitconfig": "[user]\n\tname = A2A agent\n\temail = agent@a2a.invalid\n",
}


def mounts(folder: Path, proxy_url: str | None) -> list[Mount]:
    """Writes the jail's own files into `folder`."""
    shared = [path for name in _SHARED for path in sorted(ETC.glob(name)) if path.exists()]
    found = [Mount(path, _inside(path)) for path in shared]
    own = _OWN | {"maven/settings.xml": _maven_settings(proxy_url)}
    for name, text in own.items():
        (file := folder / Path(name).name).write_text(text)
        found.append(Mount(file, f"/etc/{name}"))
    (empty := folder / "empty").touch()
    return found + [Mount(empty, _inside(secret)) for path in shared for secret in _secrets(path)]


def certificate_bundle() -> Path:
    """The real path of the file that lists the authorities which the machine trusts, if it has one."""
    return next((ETC / name for name in _BUNDLES if (ETC / name).exists()), Path("/etc/certificates.pem")).resolve()


def _inside(path: Path) -> str:
    return f"/etc/{path.relative_to(ETC)}"


def _secrets(folder: Path, *, is_closed: bool = False) -> Iterator[Path]:
    """Java keeps passwords among its settings, and people keep a server's key beside its certificate."""
    with suppress(NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not entry.is_symlink()):
            path, is_private = Path(entry.path), is_closed or not entry.stat().st_mode & stat.S_IROTH
            if entry.is_dir():
                yield from _secrets(path, is_closed=is_private)
            elif is_private or path.suffix in _SECRET_SUFFIXES or _holds_key(path):
                yield path


def _holds_key(path: Path) -> bool:
    return path.suffix in (".pem", ".crt") and b"PRIVATE KEY-----" in path.read_bytes()


def _maven_settings(proxy_url: str | None) -> str:
    """Maven takes no proxy from the environment."""
    url = urlsplit(proxy_url or "")
    proxies = "".join(
        f"<proxy><id>{scheme}</id><protocol>{scheme}</protocol><host>{url.hostname}</host><port>{url.port}</port></proxy>"
        for scheme in ("http", "https")
        if proxy_url
    )
    return f"<settings><proxies>{proxies}</proxies></settings>\n"
