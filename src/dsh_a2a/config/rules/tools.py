"""The rules of what the host lends an agent: remotes, MCP servers, repositories and services."""

import os
import re

from dsh_a2a.config.names import shown
from dsh_a2a.config.settings import McpServerSettings, RemoteSettings, RepositorySettings, ServiceSettings
from dsh_a2a.i18n import Phrase

from .declared import Checker

_GIT_URL = re.compile(r"ssh://([\w.+-]+@)?[\w\[][^@/]*/.+|file:///.+|(?!-|.*://|[^/]*::|[^/@]*:[^/]*@).+")
_MCP_NAME = re.compile(r"(?!.*__).{0,23}[^_]")  # it stands between two __ in names of at most 64 characters


def check(checker: Checker) -> None:
    settings = checker.settings
    for name, remote in settings.remotes.items():
        _pinned_keys(checker, f"remotes.{shown(name)}", remote)
    for name, server in settings.mcp_servers.items():
        _mcp_server(checker, name, server)
    for name, repository in settings.repositories.items():
        _repository(checker, f"repositories.{shown(name)}", repository)
    for name, service in settings.services.items():
        _service(checker, f"services.{shown(name)}", service)


def _pinned_keys(checker: Checker, key: str, remote: RemoteSettings) -> None:
    for at, jwk in enumerate(remote.pinned_keys):
        if "kty" not in jwk or {"d", "k"} & jwk.keys():
            checker.refuse(
                f"{key}.pinnedKeys[{at}]",
                Phrase("remote.pinnedKey", "Write a public JWK: it has `kty`, and no `d` or `k`."),
            )


def _mcp_server(checker: Checker, name: str, server: McpServerSettings) -> None:
    key = f"mcpServers.{shown(name)}"
    if not _MCP_NAME.fullmatch(name):
        checker.refuse(
            key,
            Phrase(
                "mcpServer.name",
                "The name is part of its tools' names. Use at most 24 characters, no __ and no final _.",
            ),
        )
    if bool(server.url) == bool(server.command):
        return checker.refuse(key, Phrase("mcpServer.urlOrCommand", "Give it either a url or a command."))
    for field, is_misplaced, advice in (
        (
            "tokenEnv",
            server.command and server.token_env,
            Phrase("mcpServer.tokenEnv", "It is for a url. Give a command `credentials`."),
        ),
        (
            "credentials",
            server.url and server.credentials,
            Phrase("mcpServer.credentials", "They are for a command. Give a url a `tokenEnv`."),
        ),
        ("env", server.url and server.env, Phrase("mcpServer.env", "It is for a command. Remove it.")),
    ):
        if is_misplaced:
            checker.refuse(f"{key}.{field}", advice)


def _repository(checker: Checker, key: str, repository: RepositorySettings) -> None:
    url, is_http = repository.url, repository.transport in ("http", "https")
    if is_http:
        checker.url(f"{key}.url", url, bare=True)
    elif not (url.isprintable() and _GIT_URL.fullmatch(url)) or (url[0] == "~" and os.path.expanduser(url) == url):
        checker.refuse(
            f"{key}.url",
            Phrase("repository.url", "Write an https:// or ssh:// URL with no password, user@host:path, or a path."),
        )
    if repository.token_env and not is_http:
        checker.refuse(
            f"{key}.tokenEnv", Phrase("repository.token", "A token is sent only over https. For ssh, set sshKeyFile.")
        )


def _service(checker: Checker, key: str, service: ServiceSettings) -> None:
    if service.username and service.api_key_header:
        checker.refuse(
            f"{key}.apiKeyHeader",
            Phrase("service.header", "With a username the token is a password. Remove one of the two keys."),
        )
    if ":" in service.username:
        checker.refuse(
            f"{key}.username",
            Phrase("service.username", "Write the name alone, with no colon. The password goes in a credential."),
        )
