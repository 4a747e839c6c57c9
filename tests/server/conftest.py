"""One server for every test here that leaves its settings alone. Each binding has peers of its own for the limits."""

import uuid
from functools import partial

import pytest

from tests.support.bindings import BINDINGS, connect
from tests.support.puppet import PUPPET
from tests.support.receiver import Receiver
from tests.support.server import ADMIN_TOKEN, Server, peers

PUPPETEER = {"executor": PUPPET, "rateLimitPerMinute": 0}
EXTENSIONS = [{"uri": "urn:test:optional", "params": {"level": 2}}, {"uri": "urn:test:needed", "required": True}]
MANY_SKILLS = [{"id": f"skill-{number}", "description": "x" * 10_000} for number in range(15)]
CONFIG = {
    "grpcListen": "127.0.0.1:0",
    "heartbeatMs": 200,
    "peers": peers("alice", "bob", "idle", *BINDINGS),
    "agents": {
        "default": PUPPETEER
        | {
            "push": {"allowHosts": ["127.0.0.1"], "retryDelayMs": 20},
            "card": {"name": "Puppet 木偶", "extendedSkills": [{"id": "hidden"}]},
        },
        "echo": {"executor": "echo", "rateLimitPerMinute": 0, "card": {"inputModes": ["text/*"]}},
        "impatient": PUPPETEER | {"push": {"allowHosts": ["127.0.0.1"], "retryDelayMs": 20, "timeoutMs": 100}},
        "quiet": PUPPETEER | {"push": {"enabled": False}},
        "private": PUPPETEER | {"trustedPeers": ["alice"], "card": {"public": False}},
        "open": PUPPETEER | {"anonymous": True},
        "extended": PUPPETEER | {"card": {"extensions": EXTENSIONS}},
        "metered": {"executor": "echo", "rateLimitPerMinute": 2},
        "narrow": PUPPETEER | {"maxOpenRequests": 2},
        "busy": PUPPETEER | {"maxConcurrentTasks": 1},
        "versatile": {"executor": "echo", "card": {"skills": MANY_SKILLS}},
        "off": {"executor": "echo", "enabled": False},
    },
}


@pytest.fixture(scope="session")
async def server(tmp_path_factory):
    async with Server(tmp_path_factory.mktemp("bindings"), CONFIG) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param


@pytest.fixture
def peer(server, binding):
    """Connects over each binding in turn."""
    return partial(connect, server, binding)


@pytest.fixture
def gate(tmp_path):
    """A file for a task to wait for. It is made at the end, so that no task is left running."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def unique():
    return uuid.uuid4().hex


@pytest.fixture
async def receiver():
    async with Receiver() as receiver:
        yield receiver


@pytest.fixture
def admin():
    async def get(server, path):
        headers = {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        async with server.http.get(server.addresses["adminUrl"] + path, headers=headers) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    return get
