import pytest

from tests.probe.agent import EXECUTOR
from tests.support.server import Server

FULL = {
    "executor": EXECUTOR,
    "rateLimitPerMinute": 0,
    "maxConcurrentTasks": 0,
    "push": {"allowHosts": ["127.0.0.1"]},
    "card": {"extendedSkills": [{"id": "hidden"}]},
}
NARROW = {
    "executor": "echo",
    "push": {"enabled": False},
    "card": {
        "public": False,
        "inputModes": ["text/plain"],
        "extensions": [{"uri": "urn:probe:needed", "required": True}],
    },
}


@pytest.fixture(scope="session")
async def server(tmp_path_factory):
    agents = {"default": FULL, "narrow": NARROW, "open": {"executor": EXECUTOR, "anonymous": True}}
    config = {"agents": agents, "protocolVersions": ["1.0"]}  # so that the checks of refusals run too
    async with Server(tmp_path_factory.mktemp("probed"), config) as server:
        yield server
