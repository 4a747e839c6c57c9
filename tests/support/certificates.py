"""Certificates for servers on loopback."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def issue(folder, password=None, names=()):
    """Writes a self-signed pair for 127.0.0.1 and `names`, and returns the certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, serial = x509.Name.from_rfc4514_string("CN=test"), x509.random_serial_number()
    builder = x509.CertificateBuilder(name, name, key.public_key(), serial, now - timedelta(1), now + timedelta(1))
    hosts = [x509.IPAddress(ip_address("127.0.0.1")), *map(x509.DNSName, names)]
    builder = builder.add_extension(x509.SubjectAlternativeName(hosts), False)
    pem = serialization.Encoding.PEM
    lock = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    (folder / "key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, lock))
    (folder / "cert.pem").write_bytes(certificate := builder.sign(key, hashes.SHA256()).public_bytes(pem))
    return certificate
