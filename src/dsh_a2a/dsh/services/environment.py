"""What the tools in a jail must be told before they will use a service."""

from collections.abc import Callable, Iterable
from pathlib import Path

from dsh_a2a.sandbox import etc

from . import certificates
from .links import jail_host

# For tools that bring their own list of authorities.
_BUNDLE_NAMES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")


def prepare(services: Iterable[str], folder: Path, mount: Callable[[Path, str], str]) -> dict[str, str]:
    """Adds the host's authority to the jail's certificates, and returns the variables for the agent's shell."""
    system, own = etc.certificate_bundle(), folder / "certificates.pem"
    own.write_bytes(certificates.authority() + (system.read_bytes() if system.exists() else b""))
    trusted = " ".join(map(jail_host, services))  # pip ignores any other index on plain HTTP
    return dict.fromkeys(_BUNDLE_NAMES, mount(own, str(system))) | {"PIP_TRUSTED_HOST": trusted}
