"""PostgreSQL, for several replicas.

No wait is unbounded on either side, and nothing needs a restart: calls fail quickly while the server is away, and work
again once it is back.
"""

import secrets
from collections.abc import Callable, Mapping
from types import MappingProxyType

from dsh_a2a.store.database import ForegroundReader, Reader

from .checks import check
from .connection import STATEMENT_SECONDS, Connector, Password, Readers
from .signals import SignalListener
from .transaction import Transaction

SCAN_SECONDS = 30


class Postgres:
    shared = True
    clock = "CAST(date_part('epoch', clock_timestamp()) * 1000 AS BIGINT)"
    types: Mapping[str, str] = MappingProxyType(
        {
            "int": "BIGINT",
            "key": 'TEXT COLLATE "C"',
            "blob": "BYTEA",
            "serial": "BIGSERIAL PRIMARY KEY",
            "serial_never_reused": "BIGSERIAL PRIMARY KEY",
            "clustered": "",
        }
    )

    def __init__(self, connector: Connector) -> None:
        name = secrets.token_hex(8)
        self._transaction = Transaction(connector, name)
        self._listener = SignalListener(connector, name)
        self._readers = Readers(connector, 4, STATEMENT_SECONDS), Readers(connector, 3, SCAN_SECONDS)
        self.reader: ForegroundReader = self._readers[0]
        self.background: Reader = self._readers[1]

    @classmethod
    async def connect(cls, url: str, password: Password) -> "Postgres":
        connector = Connector(url, password)
        await check(connector)
        return cls(connector)

    def transaction(self) -> Transaction:
        return self._transaction

    def listen(self, receive: Callable[[str], None]) -> None:
        self._listener.receive = receive

    async def close(self) -> None:
        await self._listener.close()
        for readers in self._readers:
            await readers.close()
        self._transaction.connection.drop()
