"""The certificates with which the host answers a jail that calls a service by its own https URL.

The authority lasts as long as the process. Its key is never on disk, and only jails trust it.
"""

import os
import ssl
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_KEY = ec.generate_private_key(ec.SECP256R1())
_AUTHORITY = x509.Name.from_rfc4514_string("CN=dsh-a2a services")
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
_LIFETIME = timedelta(days=3650)


@cache
def authority() -> bytes:
    """Its certificate, as PEM."""
    return _issue(_AUTHORITY, _KEY, x509.BasicConstraints(ca=True, path_length=0), _SIGNS_CERTIFICATES)


@lru_cache(256)
def server_context(host: str) -> ssl.SSLContext:
    try:
        name: x509.GeneralName = x509.IPAddress(ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    key, subject = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("O=dsh-a2a service")
    certificate = _issue(subject, key, x509.SubjectAlternativeName([name]))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # `ssl` takes a key only from a file.
    with open(os.memfd_create("certificate"), "wb", buffering=0) as file:
        file.write(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


def _issue(subject: x509.Name, key: ec.EllipticCurvePrivateKey, *critical: x509.ExtensionType) -> bytes:
    public, start = key.public_key(), datetime.now(UTC) - timedelta(days=1)
    builder = x509.CertificateBuilder(
        _AUTHORITY, subject, public, x509.random_serial_number(), start, start + _LIFETIME
    )
    for extension in critical:
        builder = builder.add_extension(extension, critical=True)
    # Python 3.13 and later refuse a certificate without these.
    builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(_KEY.public_key())
    return builder.add_extension(signer, critical=False).sign(_KEY, hashes.SHA256()).public_bytes(Encoding.PEM)
