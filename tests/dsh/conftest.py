import pytest

from tests.support.model import ScriptedModel


@pytest.fixture(scope="module")
async def model():
    async with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dsh")
