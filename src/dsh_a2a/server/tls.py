"""The certificate that the listeners present. A renewed one is taken up at the next handshake, if it is sound."""

import logging
import ssl
from pathlib import Path
from typing import NamedTuple

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import Settings
from dsh_a2a.i18n import Phrase, at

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
            raise ConfigError(self._fault(error)) from None
        except OSError as error:
            key_name = "tls.keyFile" if error.filename == str(self._key_file) else "tls.certFile"
            problem = Phrase(
                "tls.unreadable", "Cannot read {path} ({cause}).", path=error.filename, cause=error.strerror
            )
            raise ConfigError(at(key_name, problem)) from None
        return LoadedCertificate(key, chain, context)

    def _fault(self, error: ssl.SSLError) -> str:
        """OpenSSL does not say which of the two files it could not parse."""
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            return at("tls.keyFile", Phrase("tls.mismatch", "It is not the key of certFile. Name a matching pair."))
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(self._chain_file)
        except OSError:
            return at("tls.certFile", Phrase("tls.notCertificate", "It is not a PEM certificate chain."))
        problem = Phrase(
            "tls.notKey",
            "It is not a PEM key, or cannot be used with the certificate ({cause}).",
            cause=error.reason or error.library,
        )
        return at("tls.keyFile", problem)

    def _choose(self, connection: ssl.SSLSocket | ssl.SSLObject, host: str | None, context: object) -> None:
        connection.context = self.current().context


def certificate_of(settings: Settings, home: Home) -> Certificate | None:
    return Certificate(home.path(tls.cert_file), home.path(tls.key_file)) if (tls := settings.tls) else None


def _no_password() -> str:
    """Without this, OpenSSL would ask on the terminal."""
    advice = Phrase("tls.encrypted", "The key is encrypted. Decrypt it with `openssl pkey`, and keep the file private.")
    raise ConfigError(at("tls.keyFile", advice))
