"""Replicas that see an edit at different times. Here each has a config of its own, so that one can lag."""

import pytest

from tests.admin.support import Api
from tests.engine.test_withdrawal import UNFINISHED, WITHDRAWN, busy, cancelled, states
from tests.support import postgres
from tests.support.puppet import PUPPET, marks
from tests.support.server import Server, peers


@pytest.mark.thorough
async def test_any_replica_withdraws_access_and_one_that_lags_spares_a_new_peer(tmp_path):
    config, trace = {"agents": {"default": {"executor": PUPPET}}, "store": postgres.fresh_database()}, tmp_path / "t"
    async with Server(tmp_path / "ahead", config) as ahead, Server(tmp_path / "behind", config) as behind:
        agents = config["agents"] | {"new": {"executor": PUPPET}}
        ahead.configure(ahead.config | {"peers": peers("alice", "bob", "new"), "agents": agents})
        spared = [await busy(ahead.peer(*account_id), trace) for account_id in (("new",), ("new", "new"))]
        alices, bobs = await busy(ahead.peer("alice"), trace), await busy(behind.peer("bob"), trace)

        await Api(ahead).call("DELETE", "peers/bob")
        await cancelled(ahead, bobs, WITHDRAWN)
        behind.configure(behind.config | {"peers": peers("bob")})
        await cancelled(ahead, alices, WITHDRAWN)
        assert [await states(ahead, tasks) for tasks in spared] == [UNFINISHED] * 2 and not marks(trace)
