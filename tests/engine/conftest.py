"""Every test here runs on both databases, through a real server."""

import pytest

from tests.support import postgres
from tests.support.server import Server


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def on_store(request):
    """Gives a config a new, empty store."""
    return lambda config: config if request.param == "sqlite" else config | {"store": postgres.fresh_database()}


@pytest.fixture(scope="module")
async def server(request, on_store, tmp_path_factory):
    """One server for a module, with the module's `CONFIG` and any `TIMINGS`."""
    config, timings = on_store(request.module.CONFIG), getattr(request.module, "TIMINGS", None)
    async with Server(tmp_path_factory.mktemp("engine"), config, timings=timings) as running:
        yield running


@pytest.fixture
def alice(server):
    return server.peer("alice")


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def trace(tmp_path):
    return tmp_path / "trace"
