"""A store's URL, as libpq or a hosted database writes it, in the terms that asyncpg takes.

asyncpg sends every parameter that it does not know to the server, as a setting. So each that is meant for the client
is applied here, or dropped if it guards nothing, or refused. No message quotes the URL, which can hold a password.
"""

import os
import ssl
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from dsh_a2a.i18n import Phrase
from dsh_a2a.store.database import StoreError

CONNECT_SECONDS = 3
MAX_CONNECT_SECONDS = 60
UNUSABLE = Phrase("storeUrl.form", "The store's URL cannot be used. Write postgresql://USER@HOST:PORT/DATABASE.")

# Tuning for libpq, and hints for Prisma and for Supabase's own tools.
_DROPPED = (
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni", "tcp_user_timeout"),
    *("keepalives", "keepalives_count", "keepalives_idle", "keepalives_interval"),
    *("connection_limit", "pgbouncer", "pool_timeout", "supa", "workaround"),
)
# What asyncpg cannot do, with the values that demand nothing. A pooler might ignore these without a word.
_UNSUPPORTED: dict[str, tuple[str, ...]] = {
    "gssencmode": ("disable", "prefer"),
    "hostaddr": (),
    "require_auth": (),
    "requirepeer": (),
    "schema": ("public",),
    "sslcertmode": ("allow",),
    "sslcrldir": (),
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


class StoreUrl(NamedTuple):
    dsn: str
    connect_seconds: int
    tls: ssl.SSLContext | None  # in place of what asyncpg would make of the URL
    asks_for_channel_binding: bool


def parse(url: str) -> StoreUrl:
    """Raises `StoreError`."""
    try:
        query = dict(parse_qsl(urlsplit(url).query, strict_parsing=True))
    except ValueError:
        raise StoreError(UNUSABLE) from None
    for name in _DROPPED:
        query.pop(name, None)
    for name, harmless in _UNSUPPORTED.items():
        if name in query and query.pop(name) not in harmless:
            raise StoreError(
                Phrase(
                    "storeUrl.unknown",
                    "The store's URL has {name}, which dsh-a2a cannot apply. Remove it to do without it.",
                    name=name,
                )
            )
    if _choice(query, "ssl", ("true", "false")) == "true":  # as JDBC writes it
        query.setdefault("sslmode", "require")
    is_bound = _choice(query, "channel_binding", ("disable", "prefer", "require")) == "require"
    seconds, tls = _connect_seconds(query), _tls(query, is_bound)
    return StoreUrl(f"{url.partition('?')[0]}?{urlencode(query)}", seconds, tls, is_bound)


def _choice(query: dict[str, str], name: str, choices: tuple[str, ...]) -> str:
    """Takes the parameter out of the query."""
    if (value := query.pop(name, "")) not in ("", *choices):
        raise StoreError(
            Phrase(
                "storeUrl.choice", "In the store's URL, {name} must be one of {choices}.", name=name, choices=choices
            )
        )
    return value


def _connect_seconds(query: dict[str, str]) -> int:
    """To libpq, 0 or less means for ever."""
    try:
        seconds = int(query.pop("connect_timeout", CONNECT_SECONDS))
    except ValueError:
        raise StoreError(
            Phrase("storeUrl.timeout", "In the store's URL, connect_timeout must be a whole number of seconds.")
        ) from None
    return seconds if 0 < seconds < MAX_CONNECT_SECONDS else MAX_CONNECT_SECONDS


def _tls(query: dict[str, str], is_bound: bool) -> ssl.SSLContext | None:
    """Channel binding proves that nobody is between us and the server. asyncpg has none, so the certificate must."""
    mode = _choice(query, "sslmode", _SSL_MODES)
    if wants_system := query.get("sslrootcert") == "system":
        del query["sslrootcert"]
    if is_bound or wants_system:
        if mode == "disable":
            raise StoreError(
                Phrase(
                    "storeUrl.tlsOff",
                    "The store's URL has sslmode=disable, and a parameter that needs TLS. Remove one of them.",
                )
            )
        mode = "verify-full"
    if mode:
        query["sslmode"] = mode
    for name in _FILES:
        if name in query and not os.access(query[name], os.R_OK):
            raise StoreError(
                Phrase(
                    "storeUrl.file",
                    "The file that {name} names in the store's URL cannot be read. Give its whole path.",
                    name=name,
                )
            )
    uses_system = wants_system or (mode.startswith("verify") and not _has_own_authority(query))
    return _system_context(query) if uses_system else None


def _has_own_authority(query: dict[str, str]) -> bool:
    """Whether asyncpg will find one, in any of the places where libpq looks."""
    is_named = "sslrootcert" in query or "service" in query or os.environ.get("PGSSLROOTCERT")
    return bool(is_named) or os.path.exists(os.path.expanduser("~/.postgresql/root.crt"))


def _system_context(query: dict[str, str]) -> ssl.SSLContext:
    """The host's name is always checked, since these authorities give certificates to anyone."""
    for name in ("sslcrl", "ssl_min_protocol_version", "ssl_max_protocol_version"):
        if name in query:
            raise StoreError(
                Phrase(
                    "storeUrl.authority",
                    "The store's URL has {name}, so sslrootcert must name the file of an authority.",
                    name=name,
                )
            )
    context = ssl.create_default_context()
    context.set_alpn_protocols(["postgresql"])
    if "sslcert" in query:
        try:
            context.load_cert_chain(query["sslcert"], query.get("sslkey"), lambda: query.get("sslpassword", ""))
        except ssl.SSLError:
            raise StoreError(
                Phrase(
                    "storeUrl.pair", "In the store's URL, sslcert and sslkey must name a matching pair of PEM files."
                )
            ) from None
    return context
