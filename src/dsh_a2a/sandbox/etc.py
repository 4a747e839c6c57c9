"""A jail's /etc: what ordinary tools need of the host's on Debian and Fedora, and files of its own for the rest.

Nothing here may hold a secret or name a user. So the host's settings of git, Maven, pip and npm stay out.
"""

import stat
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from .interface import HOME, Mount

ETC = Path("/etc")

_JAVA = ("java", "java-*", "openjdk*")
_SHARED = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "timezone", "fonts", "terminfo"),
    *("os-release", "debian_version", "fedora-release", "redhat-release", "system-release"),
    *("services", "protocols", "mime.types", "locale.alias"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted", "crypto-policies"),
    *("pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/tls/openssl.d", "pki/ca-trust/extracted"),
    *("pki/java", *_JAVA, "m2.conf", "maven/m2.conf", "maven/logging"),
)
_OWN = {
    "passwd": f"agent:x:1000:1000::{HOME}:/bin/bash\n",
    "group": "agent:x:1000:\n",
    "hosts": "127.0.0.1 localhost a2a\n::1 localhost\n",
    "gitconfig": "[user]\n\tname = A2A agent\n\temail = agent@a2a.invalid\n",
}


def mounts(folder: Path, proxy_url: str | None) -> list[Mount]:
    """Writes the jail's own files into `folder`."""
    found = [Mount(path, _inside(path)) for name in _SHARED for path in sorted(ETC.glob(name)) if path.exists()]
    own = _OWN | {"maven/settings.xml": _maven_settings(proxy_url)}
    for name, text in own.items():
        (file := folder / Path(name).name).write_text(text)
        found.append(Mount(file, f"/etc/{name}"))
    (empty := folder / "empty").touch()
    return found + [Mount(empty, _inside(path)) for path in _java_secrets()]


def _inside(path: Path) -> str:
    return f"/etc/{path.relative_to(ETC)}"


def _java_secrets() -> Iterator[Path]:
    """Java keeps the passwords and keys for its remote management among its other settings."""
    for name in _JAVA:
        for path in ETC.glob(f"{name}/**/*"):
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode) and (path.suffix in (".password", ".jks", ".p12") or not mode & stat.S_IROTH):
                yield path


def _maven_settings(proxy_url: str | None) -> str:
    """Maven takes no proxy from the environment."""
    url = urlsplit(proxy_url or "")
    proxies = "".join(
        f"<proxy><id>{scheme}</id><protocol>{scheme}</protocol><host>{url.hostname}</host><port>{url.port}</port></proxy>"
        for scheme in ("http", "https")
        if proxy_url
    )
    return f"<settings><proxies>{proxies}</proxies></settings>\n"
