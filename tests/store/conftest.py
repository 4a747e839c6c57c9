import pytest

from tests.store.support import joined
from tests.support import postgres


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
