"""What is checked once, before a store is used: that it can be reached, and that it suits."""

import asyncio
import logging
import ssl
from contextlib import ExitStack

import asyncpg

from dsh_a2a.i18n import Phrase, joined
from dsh_a2a.store.database import StoreError

from .connection import CONNECT_ERRORS, Connector
from .url import UNUSABLE

log = logging.getLogger(__name__)

_ROUNDS = 10
_UNREACHABLE = Phrase(
    "postgres.unreachable",
    "Check that it is running, that the URL names its host, a user and an existing database, and that the "
    "credential PGPASSWORD holds the password.",
)
_UNVERIFIED = Phrase(
    "postgres.unverified",
    "Connect by a name that its certificate has, and name its authority's file in the URL's sslrootcert.",
)
_NO_SESSION = Phrase(
    "postgres.pool", "If a pooler is in front of it, check that the pool has room for 9 connections from each replica."
)
_BINDING = Phrase(
    "postgres.binding",
    "The URL has channel_binding=require, which dsh-a2a replaces with a full check of the server's certificate.",
)
_SHARED = Phrase(
    "postgres.shared",
    "The store's URL leads to a pooler that shares connections between transactions, where LISTEN and a session's "
    "settings do not work. Use the database's direct address, or a pooler with pool_mode = session.",
)


async def check(connector: Connector) -> None:
    """Raises `StoreError`."""
    url = connector.url
    try:
        with ExitStack() as opened:
            await _try(connector, opened)
    except CONNECT_ERRORS as error:
        advice: str = _UNREACHABLE
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = joined([_BINDING, _UNVERIFIED]) if url.asks_for_channel_binding else _UNVERIFIED
        elif isinstance(error, TimeoutError):
            advice = joined([_UNREACHABLE, _NO_SESSION])
        raise StoreError(
            Phrase(
                "postgres.noConnection",
                "Cannot connect to PostgreSQL: {cause}. {advice}",
                cause=connector.cause(error),
                advice=advice,
            )
        ) from None
    except (ValueError, OverflowError, asyncpg.InterfaceError):
        # The parser's own message may quote the URL.
        raise StoreError(UNUSABLE) from None
    if url.asks_for_channel_binding:
        log.warning(f"{_BINDING} To say so in the URL, write sslmode=verify-full in its place.")


async def _try(connector: Connector, opened: ExitStack) -> None:
    async def backend(connection: asyncpg.Connection) -> object:
        async with asyncio.timeout(connector.url.connect_seconds):
            return await connection.fetchval("SELECT pg_backend_pid()")

    # These set nothing and prepare nothing by name, which would be left to others on a shared connection.
    first = await connector.log_in(statement_cache_size=0)
    opened.callback(first.terminate)
    if (encoding := first.get_settings().server_encoding) not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            Phrase(
                "postgres.encoding",
                "The database's encoding, {encoding}, cannot hold every id. Create it with UTF8.",
                encoding=encoding,
            )
        )
    if (own := await backend(first)) == first.get_server_pid():
        return  # a pooler gives its clients numbers of its own
    second = await connector.log_in(statement_cache_size=0)
    opened.callback(second.terminate)
    # A pooler that shares hands out either the connection that was freed last, or each in turn. Other clients'
    # transactions can hide that in one round, but hardly in all.
    other = await backend(second)
    for _ in range(_ROUNDS):
        if other == own or await backend(second) != other or await backend(first) != own:
            raise StoreError(_SHARED)
