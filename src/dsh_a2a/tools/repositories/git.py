"""Git as the host runs it: only in folders that no jail can write, and with none of the account's git config.

A credential travels in the environment of one command. It is in no file, no argument and no error.
"""

import asyncio
import base64
import os
import shlex
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from dsh_a2a.config import path_safety
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import RepositorySettings
from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase, joined

REMOTE = "origin"  # in a command that `Origin` runs

_SECONDS = 1800
_ERROR_CHARS = 600
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "SSH_AUTH_SOCK", "GIT_SSL_CAINFO"),
    *("http_proxy", "https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY"),
)
_OWN = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
# After a redirect git would send the header to the new place too.
_HTTP = {"http.followRedirects": "false", "http.lowSpeedLimit": "1", "http.lowSpeedTime": "120"}
_SSH = ("BatchMode=yes", "StrictHostKeyChecking=yes", "ConnectTimeout=30", "ServerAliveInterval=30")
_LIKELY_CAUSES = {
    "could not read Username": Phrase("repository.refused", "The server refused the credential, or wants one."),
    "couldn't find remote ref HEAD": Phrase(
        "repository.noDefaultBranch", "It has no default branch, so the operator must set its `ref`."
    ),
    "does not appear to be a git repository": Phrase(
        "repository.missing", "There is no repository at its URL or path."
    ),
    "returned error: 30": Phrase(
        "repository.redirected", "The server redirects this URL, and the operator must give the final one."
    ),
}


class RepositoryError(OperatorError):
    """A caller may see the message too."""


def too_slow(seconds: int) -> RepositoryError:
    return RepositoryError(
        Phrase("repository.slow", "git did not finish within {minutes} minutes.", minutes=seconds // 60)
    )


async def git(
    folder: Path,
    *arguments: str,
    stdin: BinaryIO | None = None,
    env: Mapping[str, str] | None = None,
    keep_open: Sequence[int] = (),
) -> bytes:
    """What the command prints. It has ended when this returns or raises."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        process = await asyncio.create_subprocess_exec(
            *("git", "-C", str(folder), *arguments),
            env={**inherited, **_OWN, "GIT_CEILING_DIRECTORIES": str(folder.parent), **(env or {})},
            stdin=stdin or asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=keep_open,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise RepositoryError(Phrase("repository.noGit", "git is not installed on the server.")) from None
    try:
        async with asyncio.timeout(_SECONDS):
            output, errors = await process.communicate()
    except TimeoutError:
        raise too_slow(_SECONDS) from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # on which git removes its lock files
            await process.wait()
    if process.returncode:
        lines = errors.decode(errors="replace").splitlines()
        raise RepositoryError(" ".join(line.strip() for line in lines if not line.startswith("hint:")))
    return output


class Origin:
    """The server of one repository, with the credential as it is now. Raises `RepositoryError`."""

    def __init__(self, config: Config, name: str, repository: RepositorySettings) -> None:
        snapshot, home = config.current(), config.home
        self._name, self._redactor, self._basic = name, snapshot.redactor(False), ""
        self._url, options = repository.url, dict(_HTTP)
        if local := home.local_repository(repository):
            if path_safety.is_within(local, path_safety.peer_writable_folders(snapshot.settings, home)):
                raise RepositoryError(
                    Phrase("repository.inWorkspace", "Its path is in a workspace, where a peer can change it.")
                )
            if any(os.path.exists(local / each) for each in ("shallow", ".git/shallow")):
                raise RepositoryError(
                    Phrase(
                        "repository.shallow",
                        "It is a shallow clone. The operator can run `git fetch --unshallow` there.",
                    )
                )
            self._url = str(local)
            # The operator has named it, so it may belong to another account.
            for program in ("upload", "receive"):
                options[f"remote.{REMOTE}.{program}pack"] = f"git -c 'safe.directory=*' {program}-pack"
        options[f"remote.{REMOTE}.url"] = self._url
        if repository.token_env:
            if not (token := snapshot.credential(repository.token_env)):
                raise RepositoryError(
                    Phrase(
                        "repository.noCredential",
                        "The credential that repositories.{name}.tokenEnv names has no value.",
                        name=name,
                    )
                )
            self._basic = base64.b64encode(f"{repository.username or 'x-access-token'}:{token}".encode()).decode()
            options["http.extraHeader"] = f"Authorization: Basic {self._basic}"
        if authorities := os.environ.get("SSL_CERT_FILE"):
            options["http.sslCAInfo"] = authorities
        ssh = ["ssh", *(f"-o{option}" for option in _SSH)]
        if repository.ssh_key_file:
            ssh += ["-oIdentitiesOnly=yes", "-i", str(home.path(repository.ssh_key_file))]
        if repository.ssh_known_hosts_file:
            ssh.append(f'-oUserKnownHostsFile="{home.path(repository.ssh_known_hosts_file)}"')
        self._env = {"GIT_SSH_COMMAND": shlex.join(ssh), "GIT_ALLOW_PROTOCOL": repository.transport}
        self._env["GIT_CONFIG_COUNT"] = str(len(options))
        for number, (key, value) in enumerate(options.items()):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}

    async def git(self, folder: Path, *arguments: str, keep_open: Sequence[int] = ()) -> bytes:
        try:
            return await git(folder, *arguments, env=self._env, keep_open=keep_open)
        except RepositoryError as error:
            # A server may repeat what it was sent.
            said = str(error).replace(self._basic, "***") if self._basic else str(error)
            said = self._redactor.clean(said).replace(self._url, self._name)[-_ERROR_CHARS:]
            causes = [cause for sign, cause in _LIKELY_CAUSES.items() if sign in said]
            raise RepositoryError(joined([*causes, said])) from None
