"""How to reach one MCP server, and the secrets that must be taken out of whatever it says."""

import base64
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import McpServerSettings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.errors import OperatorError
from dsh_a2a.filters.control_tokens import neutralise
from dsh_a2a.filters.echoes import Spellings
from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.filters.urls import secrets_in


class ServerFailed(OperatorError):
    """The message is for the operator, and holds no secret."""


@dataclass(frozen=True)
class Endpoint:
    """Two are equal if a session with one serves for the other."""

    name: str
    settings: McpServerSettings
    program: str  # a path, or a name to look for on PATH
    credentials: dict[str, str] = field(repr=False)  # empty for one that is not set
    redactor: Redactor = field(compare=False, repr=False)

    @classmethod
    def of(cls, home: Home, snapshot: Snapshot, name: str) -> Self:
        settings = snapshot.settings.mcp_servers[name]
        program = settings.command[0] if settings.command else ""
        if "/" in program and not program.startswith("/"):
            program = str(home.path(program))
        names = filter(None, [settings.token_env, *settings.credentials])
        credentials = {each: snapshot.credential(each) or "" for each in names}
        return cls(name, settings, program, credentials, snapshot.redactor(False))

    def clean(self, text: str) -> str:
        """The server's own secrets go whatever their length, unlike those that `redactor` knows."""
        return neutralise(self.redactor.clean(self._spellings.redact(text)))

    def holds_secret(self, content: bytes) -> bool:
        return any(self._spellings.spans(content))

    @cached_property
    def _spellings(self) -> Spellings:
        secrets = {*self.credentials.values(), *secrets_in(self.settings.url)}
        return Spellings([*secrets, *(base64.b64encode(secret.encode()).decode().rstrip("=") for secret in secrets)])
