"""What a peer leaves in a jail, at remotes and on disk when it is removed."""

import pytest

from tests.admin.support import Api, Denied
from tests.dsh.support import alive, completed, descendants, needs_jail, running, shell
from tests.support.model import bash, call, script
from tests.support.puppet import PUPPET, steps
from tests.support.server import PerPeerServer, eventually, peers, state, token_of

pytestmark = needs_jail


async def test_a_removed_peer_leaves_no_process_no_remote_task_and_no_workspace_to_inherit(tmp_path, model):
    agent = {"isolation": {"workspaceRoot": str(tmp_path / "elsewhere")}}
    config = {"agents": {"far": {"executor": PUPPET}}, "peers": peers("alice", "us")}
    async with PerPeerServer(tmp_path, config, env=model.env, credentials={"OURS": token_of("us")}) as server:
        server.config["remotes"] = {"far": {"url": f"{server.url}/a2a/far", "tokenEnv": "OURS"}}
        server.config["agents"]["default"] = agent | {"remotes": ["far"]}
        server.configure()
        api, alice, us = Api(server), server.peer("alice"), server.peer("us", "far")
        await shell(alice, "echo private > notes; setsid sleep 7001 >/dev/null 2>&1 &")
        await completed(alice, script(call("a2a__far__chat", {"prompt": steps(["ask", "Left open?"])})))
        await alice.start(script(call("a2a__far__chat", {"prompt": steps(["sleep", 600])})))
        task = await alice.start(script(bash("sleep 7002")))

        async def remote_states():
            return sorted(state(each) for each in (await us.list())["tasks"])

        async def remotes_are(*wanted):
            return await remote_states() == [*wanted]

        await eventually(lambda: remotes_are("INPUT_REQUIRED", "WORKING"))
        await eventually(lambda: running(server, "7001") and running(server, "7002"))
        processes = descendants(server)
        await api.call("DELETE", "peers/alice")
        await eventually(lambda: remotes_are("CANCELED", "CANCELED"))
        await eventually(lambda: not alive(processes))
        assert (await api.get(f"tasks/{task['id']}"))["state"] == "TASK_STATE_CANCELED"

        # The config no longer says where the workspace is.
        await api.call("DELETE", "agents/default")
        workspace = tmp_path / "elsewhere/default/alice"
        for kind, name, folder in (("peers", "alice", workspace), ("agents", "default", workspace.parent)):
            with pytest.raises(Denied, match=f"the folder {folder},"):
                await api.post(kind, name=name)
        await api.post("peers", name="alice", stored="purge")
        assert not workspace.exists()
