"""How a command reaches the operations: through the home's running server, or in this process if there is none.

The admin token goes only to a listener that has proved that it holds it: a stopped server's port may be anyone's.
"""

import json
import os
import secrets
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from dsh_a2a.config import files, yaml_reader
from dsh_a2a.config.credentials import ADMIN_TOKEN, Credentials
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.net.addresses import is_loopback

from . import auth
from .errors import AdminError
from .operation import AdminOperation, P, R

_PROOF_SECONDS = 5
_REPLY_SECONDS = 600  # a purge of many tasks is slow


class AdminClient:
    def __init__(self, home: Home, via: str = "cli", *, is_chosen: bool = False) -> None:
        """`is_chosen`: the operator named the config file, so no other may be taken for it."""
        self.home = home
        self._via = via
        self._is_chosen = is_chosen or home.config_file != home.root / "config.yaml"
        self._absence = ""

    def call(self, operation: AdminOperation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises `AdminError`."""
        reply = self._perform(operation, operation.fields(*args, **kwargs))
        try:
            return msgspec.convert(reply, operation.reply_type)
        except msgspec.ValidationError:
            advice = "Restart it if it runs another version, and check whether the command took effect."
            raise AdminError("unavailable", f"The server's reply cannot be read. {advice}") from None

    def _perform(self, operation: AdminOperation[..., Any], fields: dict[str, Any]) -> Any:
        token = Credentials(self.home).load(local=False).get(ADMIN_TOKEN) or ""
        if connection := self._connect(token):
            with closing(connection):
                return self._request(connection, token, operation, fields)
        if operation.needs_server:
            raise AdminError("unavailable", self._absence)
        self.check_config_file()
        return self._perform_here(operation, fields)

    def check_config_file(self) -> None:
        """A revocation in the wrong file, or a backup of the store that it names, would seem to have worked."""
        if not self._is_chosen and (theirs := self._other_config()) and os.path.exists(theirs):
            choices = f"--config {theirs} or --config {self.home.config_file}"
            raise AdminError("conflict", f"This home's last server used another config file. Pass {choices}.")

    def _connect(self, token: str) -> HTTPConnection | None:
        self._absence = f"No server is running for the home {self.home.root}. Start one with `dsh-a2a serve`."
        addresses = self._addresses()
        if self._is_chosen and (theirs := self._other_config()):
            self._absence = f"No server is running with {self.home.config_file}. The home's last one used {theirs}."
            return None
        connection = self._try(addresses.get("adminUrl"), token)
        # Replicas share a home, and the one that wrote the addresses last may have gone.
        if not connection and (configured := self._configured_url()) != addresses.get("adminUrl"):
            connection = self._try(configured, token)
        return connection

    def _addresses(self) -> dict[str, Any]:
        with suppress(ConfigError, ValueError):
            return yaml_reader.as_mapping(json.loads(files.read(self.home.addresses_file) or "{}"))
        return {}

    def _other_config(self) -> str | None:
        """The config file of the home's last server, if it is not this command's."""
        theirs = self._addresses().get("configFile")
        return theirs if theirs and os.path.realpath(theirs) != os.path.realpath(self.home.config_file) else None

    def _configured_url(self) -> str | None:
        with suppress(ConfigError):
            data = yaml_reader.as_mapping(yaml_reader.parse(files.read(self.home.config_file) or ""))
            if data.get("store"):
                from dsh_a2a.config.settings import Settings

                return f"http://{data.get('adminListen') or Settings().admin_listen}"
        return None

    def _try(self, url: str | None, token: str) -> HTTPConnection | None:
        try:
            address = urlsplit(url or "")
            if not (address.hostname and address.port and is_loopback(address.hostname)):
                return None
        except ValueError:
            return None
        connection, nonce = HTTPConnection(address.hostname, address.port, _PROOF_SECONDS), secrets.token_hex(16)
        try:
            connection.connect()
            connection.auto_open = 0  # a second connection would be an unproved one
            expected = auth.proof(token, nonce, connection.sock.getpeername(), self.home.root)
            connection.request("GET", f"/api/proof?nonce={nonce}")
            if token and auth.same(json.loads(connection.getresponse().read(1024))["proof"], expected):
                connection.sock.settimeout(_REPLY_SECONDS)
                return connection
            self._absence += f" Another home's server is at {url}, or one with another {ADMIN_TOKEN}."
        except TimeoutError:
            self._absence = f"The server at {url} did not answer within {_PROOF_SECONDS} s. Try again, or restart it."
        except (OSError, HTTPException, ValueError, LookupError, TypeError, AttributeError):
            pass  # nobody is there, or some other program
        connection.close()
        return None

    def _request(
        self, connection: HTTPConnection, token: str, operation: AdminOperation[..., Any], fields: dict[str, Any]
    ) -> Any:
        path = operation.path
        for key in [key for key in fields if f"{{{key}}}" in path]:
            if not fields[key]:
                raise AdminError("invalid", f"The {key} cannot be empty.")
            path = path.replace(f"{{{key}}}", quote(fields.pop(key), safe="", errors="replace"))
        if not operation.has_body:
            path += f"?{urlencode(fields, errors='replace')}"
        headers = {
            "Authorization": f"Bearer {token}".encode(),
            "Content-Type": b"application/json",
            "User-Agent": f"dsh-a2a-{self._via}".encode(),
        }
        try:
            connection.request(
                operation.method, path, json.dumps(fields).encode() if operation.has_body else None, headers
            )
            response = connection.getresponse()
            body = response.read()
        except (OSError, HTTPException):
            raise AdminError(
                "unavailable", "The server did not answer. Check whether the command took effect."
            ) from None
        if response.headers.get_content_type() != "application/json":
            raise AdminError("invalid", f"The server answered HTTP {response.status}. An argument may be too long.")
        reply = json.loads(body)
        if response.status != 200:
            raise AdminError(reply["error"]["code"], reply["error"]["message"])
        return reply

    def _perform_here(self, operation: AdminOperation[..., Any], fields: dict[str, Any]) -> Any:
        import asyncio

        from dsh_a2a.protocol import codec

        from .context import AdminContext

        return json.loads(codec.encode(asyncio.run(operation.perform(AdminContext(self.home, self._via), fields))))
