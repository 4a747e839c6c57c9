import json

import pytest

from dsh_a2a.admin.agent_checks import AgentChecks
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.executor import DshExecutor
from dsh_a2a.engine.budget import TokenBudget
from dsh_a2a.engine.engine import Engine
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.schema import migrate
from dsh_a2a.store.writer import Store
from dsh_a2a.tools.remotes.toolbox import RemoteToolbox


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dsh")


@pytest.fixture
async def engine(tmp_path, model, monkeypatch):
    """An engine with DSH in this process, for a test that must count or steer what it does."""
    for name, value in (model.env | {"DSH_HOME": str(tmp_path / "user-dsh")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("dsh_a2a.engine.run.checkpoints.HEARTBEAT_SECONDS", 3600)
    agent = {"budget": {"tokensPerPeerPerDay": 10**9}, "card": {"skills": [{"id": "chat"}]}}
    (home := tmp_path / "home").mkdir()
    (home / "config.yaml").write_text(json.dumps({"agents": {"default": agent}}))
    config = Config(Home.locate(home))
    store = Store(Sqlite(config.home.store_file))
    await migrate(store.database)
    budget = TokenBudget(config, store)
    dsh = DshExecutor(config, budget, RemoteToolbox(config))
    engine = Engine(config, store, [dsh], AgentChecks(config, None, None, [dsh]), budget, None, None)
    await dsh.start(b"key")
    await engine.start()
    await engine.close()  # its recurring work would be counted too
    yield engine
    await dsh.close()
    await store.close()
