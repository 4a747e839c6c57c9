import re

import pytest

from dsh_a2a.store.backends.postgres.transaction import Transaction
from dsh_a2a.store.schema import migrations
from tests.store.support import joined
from tests.support import postgres

TABLES = set(re.findall(r"CREATE TABLE (\w+)", "".join(migrations())))


@pytest.fixture(autouse=True)
def statements_name_all_their_tables(monkeypatch):
    """A statement that leaves one out of its `tables` could miss a deferred change, and only on PostgreSQL."""
    wrong = []

    def checked(method):
        def call(self, sql, *values, tables=None):
            if (
                tables is not None
                and not TABLES.intersection(re.findall(r"(?:FROM|JOIN|INTO|UPDATE)\s+(\w+)", sql)) <= tables
            ):
                wrong.append(sql)
            return method(self, sql, *values, tables=tables)

        return call

    for name in ("all", "run"):
        monkeypatch.setattr(Transaction, name, checked(getattr(Transaction, name)))
    yield
    assert not wrong


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path / "store.sqlite3" if request.param == "sqlite" else postgres.fresh_database()


@pytest.fixture
def url():
    return postgres.fresh_database()


@pytest.fixture
async def store(place):
    async with joined(place) as store:
        yield store
