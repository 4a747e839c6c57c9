"""The settings and credentials of one moment. A snapshot never changes, so it can be a cache key."""

import hashlib
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from ..filters.secrets import Redactor
from .credentials import ADMIN_TOKEN, MODEL_KEY, Values
from .settings import Settings


class Snapshot:
    def __init__(self, settings: Settings, credentials: Values) -> None:
        self.settings = settings
        self._credentials = credentials
        self._redactors: dict[bool, Redactor] = {}
        self.secrets = frozenset(filter(None, self._secrets()))

        # Look-ups compare digests under a key that no caller knows, so their timing says nothing about a token.
        self._hash = hashlib.blake2s(key=os.urandom(32))
        holders: dict[bytes, list[str]] = {}
        for name, peer in settings.peers.items():
            if token := self.credential(peer.token_env):
                holders.setdefault(self._digest(token), []).append(name)
        self._shared = [names for names in holders.values() if len(names) > 1]
        self._peers = {
            digest: names[0]
            for digest, names in holders.items()
            if len(names) == 1 and settings.peers[names[0]].enabled
        }

    def credential(self, name: str) -> str | None:
        return self._credentials.get(name)

    def peer_for_token(self, token: str) -> str | None:
        return self._peers.get(self._digest(token))

    def redactor(self, key_shapes: bool) -> Redactor:
        if key_shapes not in self._redactors:
            self._redactors[key_shapes] = Redactor(self.secrets, key_shapes=key_shapes)
        return self._redactors[key_shapes]

    @property
    def warnings(self) -> list[str]:
        """Why a peer that the config allows cannot get in."""
        unset = [
            f"peers.{name}.tokenEnv names a credential that has no value. Run `dsh-a2a peer rotate {name}`."
            for name, peer in self.settings.peers.items()
            if peer.enabled and peer.token_env and not self.credential(peer.token_env)
        ]
        return unset + [
            f"Peers {' and '.join(names)} share a token, so it identifies nobody. Run `dsh-a2a peer rotate` for each."
            for names in self._shared
        ]

    def _digest(self, token: str) -> bytes:
        digest = self._hash.copy()
        digest.update(token.encode(errors="surrogatepass"))
        return digest.digest()

    def _secrets(self) -> Iterator[str | None]:
        yield from map(self.credential, (MODEL_KEY, ADMIN_TOKEN, "PGPASSWORD", *self.settings.credential_names()))
        store = self.settings.store
        for password in re.findall(r"(?:^\w+://[^:/@]*:([^/]*)@|[?&]password=([^&]*))", store):
            yield from ("".join(password), unquote("".join(password)))
