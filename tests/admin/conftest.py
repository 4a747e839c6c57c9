import pytest

from tests.admin.support import Api
from tests.support.server import Server


@pytest.fixture(scope="module")
async def server(request, tmp_path_factory):
    """One server for a module, with the module's `CONFIG`."""
    async with Server(tmp_path_factory.mktemp("admin"), request.module.CONFIG) as running:
        yield running


@pytest.fixture
def api(server):
    return Api(server)
