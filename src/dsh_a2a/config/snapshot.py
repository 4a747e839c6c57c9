"""The settings and credentials of one moment. A snapshot never changes, so it can be a cache key."""

import hashlib
import os
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from dsh_a2a.filters.secrets import Redactor
from dsh_a2a.filters.urls import secrets_in
from dsh_a2a.i18n import Phrase, joined

from .credential_uses import Clash, clashes
from .credentials import ADMIN_TOKEN, METRICS_TOKEN, MODEL_KEY, MODEL_URL, STORE_PASSWORD, WITHDRAWN, Values
from .declaration import texts_of
from .settings import Settings


class Snapshot:
    def __init__(self, settings: Settings, credentials: Values) -> None:
        self.settings = settings
        self._credentials = credentials
        self._redactors: dict[bool, Redactor] = {}
        self.model_url, self.model_key = credentials.model_endpoint()  # of the built-in provider
        self.secrets = frozenset(filter(None, self._secrets()))

        # A token with a second purpose is known to someone else, so it signs nobody in.
        self._clashes = clashes(msgspec.to_builtins(settings, enc_hook=str), credentials)
        shut_out = {clash.use.name for clash in self._clashes if clash.use.signs_in}
        names = {ADMIN_TOKEN, METRICS_TOKEN, *(peer.token_env for peer in settings.peers.values())}
        tokens = {name: credentials.for_sign_in(name) for name in names - shut_out}
        self._tokens = {name: token for name, token in tokens.items() if token and not token.startswith(WITHDRAWN)}
        self.admin_token = self._tokens.get(ADMIN_TOKEN, "")
        self.metrics_token = self._tokens.get(METRICS_TOKEN, "")

        # Look-ups compare digests under a key that no caller knows, so their timing says nothing about a token.
        self._hash = hashlib.blake2s(key=os.urandom(32))
        self._peers: dict[bytes, str] = {}
        self._disabled_peers: dict[bytes, str] = {}
        for name, peer in settings.peers.items():
            if token := self._tokens.get(peer.token_env):
                (self._peers if peer.enabled else self._disabled_peers)[self._digest(token)] = name

    def credential(self, name: str) -> str | None:
        return self._credentials.get(name)

    def has_token(self, peer: str) -> bool:
        """Whether the peer has a token that signs it in while it is enabled."""
        return self.settings.peers[peer].token_env in self._tokens

    def peer_for_token(self, token: str) -> str | None:
        return self._peers.get(self._digest(token))

    def disabled_peer_for_token(self, token: str) -> str | None:
        return self._disabled_peers.get(self._digest(token))

    def redactor(self, key_shapes: bool) -> Redactor:
        if key_shapes not in self._redactors:
            self._redactors[key_shapes] = Redactor(self.secrets, key_shapes=key_shapes)
        return self._redactors[key_shapes]

    @property
    def warnings(self) -> list[str]:
        """Why a credential is not used as the config says, or should not be."""
        found = [*self._missing_tokens(), *map(_explained, self._clashes), self.why_key_is_withheld]
        return list(dict.fromkeys(filter(None, found)))

    @property
    def why_key_is_withheld(self) -> str:
        """Empty unless DeepSeek's key is set and its endpoint may not have it."""
        if self.model_key or not self.credential(MODEL_KEY):
            return ""
        return Phrase(
            "credential.withheld",
            "{file} sets {url}, and an endpoint from that file gets only a key from that file, so {key} is "
            "withheld. If the endpoint is yours, move its line to {ours}. If not, start in another folder.",
            file=self._credentials.local_file,
            url=MODEL_URL,
            key=MODEL_KEY,
            ours=self._credentials.home.credentials_file,
        )

    def _missing_tokens(self) -> Iterator[str]:
        values = self._credentials
        if self.settings.metrics_listen and not values.for_sign_in(METRICS_TOKEN):
            yield (
                Phrase(
                    "credential.noMetrics",
                    "metricsListen refuses everyone, because {name} has no value. Give it a long random one in {file}.",
                    name=METRICS_TOKEN,
                    file=values.home.credentials_file,
                )
            )
        for name, peer in self.settings.peers.items():
            if not peer.enabled or not peer.token_env:
                continue
            if token := values.for_sign_in(peer.token_env):
                if token.startswith(WITHDRAWN):
                    yield Phrase(
                        "peer.withdrawn",
                        "Peer {name} shared its token, so it was withdrawn. Run `dsh-a2a peer rotate {name}`.",
                        name=name,
                    )
            elif values.get(peer.token_env):
                yield (
                    Phrase(
                        "peer.strayToken",
                        "The token of peer {name} is ignored, because {file} is not beside the config and may be a "
                        "stranger's. If it is yours, move the token to {ours}.",
                        name=name,
                        file=values.local_file,
                        ours=values.home.credentials_file,
                    )
                )
            else:
                yield Phrase(
                    "peer.noToken",
                    "peers.{name}.tokenEnv names a credential that has no value. Run `dsh-a2a peer rotate {name}`.",
                    name=name,
                )

    def _digest(self, token: str) -> bytes:
        digest = self._hash.copy()
        digest.update(token.encode(errors="surrogatepass"))
        return digest.digest()

    def _secrets(self) -> Iterator[str | None]:
        settings = self.settings
        for name in (MODEL_KEY, ADMIN_TOKEN, METRICS_TOKEN, STORE_PASSWORD, *settings.credential_names()):
            yield from (self.credential(name), self._credentials.for_sign_in(name))
        yield self.model_key
        # A URL on an agent's card is published, so nothing in it is a secret.
        for url in (settings.store, self.model_url, *texts_of(replace(settings, agents={}), "url")):
            yield from secrets_in(url)


def _explained(clash: Clash) -> str:
    """Empty for the half of a pair that the other half explains."""
    use, other = clash
    if use.peer and other.peer:
        first, second = sorted((use.peer, other.peer))
        return Phrase(
            "peer.sharedToken",
            "Peers {first} and {second} share a token, so it identifies nobody. Run `dsh-a2a peer rotate` for each.",
            first=first,
            second=second,
        )
    if use.signs_in:
        own = Phrase("credential.ownRemote", "If that remote is this server, set publicUrl to its origin instead.")
        shared = Phrase(
            "credential.twoUses",
            "One credential serves {first} and {second}, so it signs nobody in.",
            first=use.label,
            second=other.label,
        )
        return joined([shared, clash.fix, own if "remotes" in other.path[:1] else ""])
    if other.signs_in:
        return ""
    first, second = sorted((use.label, other.label))
    return Phrase(
        "credential.twoOrigins",
        "One credential serves {first} and {second}, at different origins. {fix}",
        first=first,
        second=second,
        fix=clash.fix,
    )
