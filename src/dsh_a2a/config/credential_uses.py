"""What each credential is for, and where one is for two things.

A credential has one purpose: it signs in one peer, the operator or the reader of metrics, or it is sent to one origin.
Providers and remotes at one origin may share a key, since it reaches nobody new.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from dsh_a2a.filters.urls import secrets_in
from dsh_a2a.i18n import Phrase
from dsh_a2a.net.addresses import Origin, is_loopback, origin_of

from . import files
from .credentials import ADMIN_TOKEN, METRICS_TOKEN, MODEL_KEY, MODEL_URL, STORE_PASSWORD, Values
from .declaration import Section, keys_holding, keys_of
from .errors import ConfigError
from .home import Home
from .names import shown
from .settings import Settings
from .yaml_reader import as_mapping

SEPARATE = Phrase("credential.separate", "Give each a credential of its own.")

_STORE: Origin = ("postgresql", "", 0)
_STORE_TITLE = Phrase("credential.store", "the store's password")
_PROGRAMS: Origin = ("command", "", 0)  # those that the host runs, which can read each other's environment


class Use(NamedTuple):
    """One place that takes a credential."""

    path: tuple[str, ...]  # of the key that names it; empty where the name is fixed
    name: str  # empty if the key names none
    origins: tuple[Origin, ...] = ()  # where it is sent, then where what it buys is sent; empty if it signs in
    title: str = ""

    def __str__(self) -> str:
        return str(self.label)

    @property
    def label(self) -> str:
        return self.title or ".".join(map(shown, self.path))

    @property
    def signs_in(self) -> bool:
        return not self.origins

    @property
    def peer(self) -> str:
        return self.path[1] if self.path[:1] == ("peers",) else ""

    @property
    def purpose(self) -> object:
        return self.origins[0] if self.origins else self.path or self.name


class Clash(NamedTuple):
    """`use` has the name or the value of `other`, whose purpose is another."""

    use: Use
    other: Use

    @property
    def fix(self) -> str:
        if self.use.peer:
            return Phrase("credential.rotate", "Run `dsh-a2a peer rotate {peer}`.", peer=shown(self.use.peer))
        if self.use.signs_in:
            return Phrase("credential.renew", "Give {name} a new value in the credentials file.", name=self.use.name)
        return SEPARATE


def uses(data: Any, values: Values) -> list[Use]:
    """`data` is a config as parsed, right or wrong."""
    model = (origin_of(values.trusted_model_url),)
    found = [
        Use((), ADMIN_TOKEN, title=Phrase("credential.adminToken", "the admin token")),
        Use((), METRICS_TOKEN, title=Phrase("credential.metricsToken", "the metrics token")),
        Use((), MODEL_KEY, model, Phrase("credential.deepseekKey", "DeepSeek's key")),
        Use((), MODEL_URL, (("", MODEL_URL, 0),), Phrase("credential.deepseekUrl", "DeepSeek's endpoint")),
        Use((), STORE_PASSWORD, (_STORE,), _STORE_TITLE),
    ]
    return [*found, *_declared_uses(Settings, as_mapping(data), (), {})]


def _declared_uses(
    section: type[Section], entry: dict[str, Any], path: tuple[str, ...], parent: dict[str, Any]
) -> Iterator[Use]:
    for key in keys_holding(section, "credential"):
        value, here = entry.get(key.name), (*path, key.name)
        if not key.section:
            beside = {each.name for each in keys_of(section)}
            urls = [(entry if url in beside else parent).get(url) for url in key.declaration.get("sent_to", ())]
            is_for_program = "command" in key.declaration.get("sent_to", ())
            origins = (_PROGRAMS,) if is_for_program else tuple(origin_of(str(url)) for url in urls)
            for name in value if key.type is not str and isinstance(value, list) else [value]:
                yield Use(here, name if isinstance(name, str) else "", origins)
        elif key.is_named_entries:
            for name, inner in as_mapping(value).items():
                yield from _declared_uses(key.section, as_mapping(inner), (*here, name), entry)
        else:
            for inner in filter(None, map(as_mapping, value if isinstance(value, list) else [value])):
                yield from _declared_uses(key.section, inner, here, entry)


def clashes(data: Any, values: Values) -> list[Clash]:
    """Each use that shares its credential with another purpose.

    Equal values under two names count only where one of them signs in: one key may well be good at two origins.
    """
    by_name: dict[str, list[Use]] = {}
    by_value: dict[str | None, list[Use]] = {}
    for use in uses(data, values):
        if use.name:
            by_name.setdefault(use.name, []).append(use)
            by_value.setdefault(values.for_sign_in(use.name) if use.signs_in else values.get(use.name), []).append(use)
    for password in secrets_in(str(as_mapping(data).get("store"))):
        by_value.setdefault(password, []).append(Use((), "", (_STORE,), _STORE_TITLE))
    equal = [group for value, group in by_value.items() if value and any(use.signs_in for use in group)]
    found: dict[Use, Clash] = {}
    for group in (*by_name.values(), *equal):
        if len(group) > 1 and any(use.peer for use in group):
            # An agent calls another agent of the same server as one of its peers.
            own = _own_origins(as_mapping(data), values.home)
            group = [use for use in group if not (use.path[::2] == ("remotes", "tokenEnv") and _is_in(use, own))]
        first, *rest = {use.purpose: use for use in reversed(group)}.values()
        for use in group if rest else ():
            found.setdefault(use, Clash(use, rest[0] if use.purpose == first.purpose else first))
    return list(found.values())


def _own_origins(data: dict[str, Any], home: Home) -> set[Origin]:
    listen = data.get("listen") or Settings().listen
    urls = [data.get("publicUrl"), f"{'https' if data.get('tls') else 'http'}://{listen}"]
    with suppress(ConfigError, ValueError):
        # The server may have been started with --listen, or have chosen its port.
        urls.append(as_mapping(json.loads(files.read(home.addresses_file) or "{}")).get("url"))
    return {_local(origin_of(str(url))) for url in urls if url}


def _is_in(use: Use, own: set[Origin]) -> bool:
    return _local(use.origins[0]) in own


def _local(origin: Origin) -> Origin:
    scheme, host, port = origin
    return scheme, "localhost" if is_loopback(host) or host in ("0.0.0.0", "::") else host, port
