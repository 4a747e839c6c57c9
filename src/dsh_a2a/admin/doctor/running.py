"""What only a running server knows of itself."""

from collections.abc import Sequence
from typing import NamedTuple

from dsh_a2a.interfaces import Checks
from dsh_a2a.sandbox.interface import Probe
from dsh_a2a.tools.mcp_servers.catalog import KnownServer
from dsh_a2a.tools.remotes.remote import RemoteStatus

from .slow_checks import SlowChecks


class Running(NamedTuple):
    ready: bool
    demo: bool
    addresses: dict[str, str]
    sandbox: Probe
    store_kind: str
    store_failure: str | None
    stuck_webhooks: int
    mcp_servers: Sequence[KnownServer]
    remotes: Sequence[RemoteStatus]
    checks: Checks
    slow_checks: SlowChecks
