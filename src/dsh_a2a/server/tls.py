"""The certificate that the listeners present. A renewed one is taken up at the next handshake, if it is sound."""

import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import Settings

log = logging.getLogger(__name__)


class LoadedCertificate(NamedTuple):
    key: bytes
    chain: bytes
    context: ssl.SSLContext


class Certificate:
    def __init__(self, chain_file: Path, key_file: Path) -> None:
        """Raises `ConfigError`."""
        self._chain_file, self._key_file = chain_file, key_file
        self._stamp = self._stat()
        self._loaded = self._load()

    def current(self) -> LoadedCertificate:
        if (stamp := self._stat()) != self._stamp:
            self._stamp = stamp
            try:
                self._loaded = self._load()
            except ConfigError as error:
                log.warning("The new certificate cannot be used, so the old one stays", extra={"cause": str(error)})
        return self._loaded

    def _stat(self) -> list[tuple[int, int, int]]:
        try:
            found = [path.stat() for path in (self._chain_file, self._key_file)]
        except OSError:
            return []
        return [(status.st_ino, status.st_ctime_ns, status.st_size) for status in found]

    def _load(self) -> LoadedCertificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = self._choose  # called in every handshake, whether or not it names a host
        try:
            key, chain = self._key_file.read_bytes(), self._chain_file.read_bytes()
            context.load_cert_chain(self._chain_file, self._key_file, password=_no_password)
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                raise ConfigError("tls.keyFile: It is not the key of certFile. Name a matching pair.") from None
            cause = f" ({error.reason})" if error.reason else ""
            raise ConfigError(f"tls: certFile must be a PEM certificate chain, and keyFile a PEM key{cause}.") from None
        except OSError as error:
            raise ConfigError(f"tls: Cannot read {error.filename} ({error.strerror}).") from None
        return LoadedCertificate(key, chain, context)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, host: str | None, context: object) -> None:
        connection.context = self.current().context


def certificate_of(settings: Settings, home: Home) -> Certificate | None:
    return Certificate(home.path(tls.cert_file), home.path(tls.key_file)) if (tls := settings.tls) else None


def _no_password() -> str:
    """Without this, OpenSSL would ask on the terminal."""
    raise ConfigError("tls.keyFile: The key is encrypted. Decrypt it with `openssl pkey`, and keep the file private.")
