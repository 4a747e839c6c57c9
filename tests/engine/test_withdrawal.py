"""Withdrawn access cancels the work concerned, and nothing else does."""

import asyncio
import json

import pytest

from dsh_a2a.config.trust import SETTLE_SECONDS
from tests.admin.support import Api, succeed
from tests.support.bindings import BINDINGS, connect, refused
from tests.support.puppet import PUPPET, marks, steps
from tests.support.receiver import Receiver
from tests.support.server import answer, eventually, folded, last_state, peers, state
from tests.support.timings import QUICK_SETTLE_SECONDS, QUICK_SETTLING

pytestmark = pytest.mark.thorough("postgres")

AGENT = {"executor": PUPPET, "anonymous": True, "push": {"allowHosts": ["127.0.0.1"]}}
CONFIG = {
    "grpcListen": "127.0.0.1:0",
    "shutdownGraceMs": 1,
    "agents": dict.fromkeys(("default", "narrowed", "deleted", "paused", "mistaken"), AGENT),
    "peers": peers("alice", "bob", "removed", "disabled", "rotated"),
}
WITHDRAWN, REMOVED = "withdrew its caller's access", "removed this agent"
# Who loses what to `withdrawn`, and what their tasks then say.
LOSERS = {
    ("removed", "default"): WITHDRAWN,
    ("disabled", "default"): WITHDRAWN,
    ("bob", "narrowed"): WITHDRAWN,
    (None, "narrowed"): WITHDRAWN,
    ("alice", "deleted"): REMOVED,
}


def withdrawn(config):
    agents = {"default": AGENT, "narrowed": AGENT | {"anonymous": False, "trustedPeers": ["alice"]}}
    kept = peers("alice", "bob", "rotated") | {"disabled": config["peers"]["disabled"] | {"enabled": False}}
    return config | {"agents": agents, "peers": kept}


@pytest.fixture(autouse=True)
def restored(server):
    config, credentials = server.config, dict(server.credentials)
    yield
    server.credentials = credentials
    server.configure(config)


@pytest.fixture
async def settles_quickly(server):
    """From the test's own restart on."""
    server.timings = QUICK_SETTLING
    yield
    server.timings = None
    await server.restart()


async def busy(peer, trace):
    """A task in each unfinished state: running, queued, waiting for an answer, and waiting for an approval."""
    running = await peer.start(steps(["sleep", 600]))
    return [
        running,
        await peer.start(steps(["mark", trace, "queued"]), contextId=running["contextId"]),
        await peer.send(steps(["ask", "Which?"])),
        await peer.send(steps(["approve", "bash", {}], ["mark", trace, "approved"])),
    ]


async def rows(server, tasks):
    return [await Api(server).get(f"tasks/{task['id']}") for task in tasks]


async def states(server, tasks):
    return [row["state"].removeprefix("TASK_STATE_") for row in await rows(server, tasks)]


async def cancelled(server, tasks, words, seconds=30):
    async def have_ended():
        return set(await states(server, tasks)) == {"CANCELED"}

    await eventually(have_ended, seconds)
    for row in await rows(server, tasks):
        assert words in row["statusText"]


UNFINISHED = ["WORKING", "SUBMITTED", "INPUT_REQUIRED", "AUTH_REQUIRED"]


async def test_a_hand_edit_cancels_the_work_concerned_and_no_other(server, trace):
    work = {loser: await busy(server.peer(*loser), trace) for loser in LOSERS}
    kept = [
        await busy(server.peer(*account_id), trace) for account_id in (("alice", "narrowed"), ("bob",), ("rotated",))
    ]
    kept.append(await busy(server.peer("bob", "mistaken"), trace))
    # A mistake in an agent's entry casts no doubt on a peer's.
    despite_mistake = [await busy(server.peer(name, "mistaken"), trace) for name in ("removed", "disabled")]
    following = await server.peer("alice", "deleted").subscribe(work["alice", "deleted"][0])
    server.credentials["A2A_PEER_ROTATED"] = "Z9-another-token-0123456789abcdef"
    server.credentials["A2A_PEER_BOB"] = ""
    mistaken = {"mistaken": AGENT | {"trustedPeers": [], "typo": 1}}
    server.configure(server.config | {"agents": CONFIG["agents"] | mistaken})
    with refused("PERMISSION_DENIED"):
        await server.peer("alice", "mistaken").list()
    edited = withdrawn(server.config)
    server.configure(edited | {"agents": edited["agents"] | mistaken})
    for loser, words in LOSERS.items():
        await cancelled(server, work[loser], words)
    for tasks in despite_mistake:
        await cancelled(server, tasks, WITHDRAWN, SETTLE_SECONDS)
    assert last_state(await following.rest()) == "CANCELED"
    assert [await states(server, tasks) for tasks in kept] == [UNFINISHED] * 4 and not marks(trace)


async def test_a_hand_edit_removes_a_peer_that_an_agent_still_names(server, trace):
    named = {"narrowed": AGENT | {"trustedPeers": ["alice", "removed"]}}
    server.configure(server.config | {"agents": CONFIG["agents"] | named})
    lost, kept = [await busy(server.peer(name, "narrowed"), trace) for name in ("removed", "alice")]
    server.configure(server.config | {"peers": peers("alice", "bob", "disabled", "rotated")})
    await cancelled(server, lost, WITHDRAWN)
    assert await states(server, kept) == UNFINISHED
    assert state(await server.peer("alice", "narrowed").send(steps(["sleep", 0]))) == "COMPLETED"
    assert "Peer removed was removed" in str((await Api(server).get("status"))["config"]["warnings"])


async def test_the_operators_action_cancels_at_once_though_the_file_has_a_mistake(server, trace):
    api, work = Api(server), {loser: await busy(server.peer(*loser), trace) for loser in LOSERS}
    kept, good = await busy(server.peer("alice", "narrowed"), trace), server.config
    await succeed(server, "agent", "remove", "deleted")
    await cancelled(server, work.pop(("alice", "deleted")), REMOVED, SETTLE_SECONDS - 0.5)
    # The mistake alone shuts alice out, and is no order to cancel.
    server.configure(good | {"peers": good["peers"] | {"alice": good["peers"]["alice"] | {"stray": 1}}})
    (server.home / "addresses.json").unlink()  # as on a machine that runs no replica
    await succeed(server, "peer", "remove", "removed")
    await api.call("PATCH", "peers/disabled", settings={"enabled": False})
    await api.call("PATCH", "agents/narrowed", settings={"trustedPeers": ["alice"], "anonymous": False})
    for tasks in work.values():
        await cancelled(server, tasks, WITHDRAWN)
    assert (await api.get("status"))["config"]["error"]
    assert await states(server, kept) == UNFINISHED and not marks(trace)


async def test_a_half_written_or_refused_config_costs_no_task_and_no_push(server, gate):
    bob, good, file = server.peer("bob"), server.config, server.home / "config.yaml"
    async with Receiver() as receiver:
        running = await bob.start(steps(["hold", gate]))
        push = {"returnImmediately": True, "taskPushNotificationConfig": {"url": receiver.url("hook")}}
        queued = await bob.send(steps(["say", "ran"]), push, contextId=running["contextId"])
        asked = await bob.send(steps(["ask", "Which?"]))
        await bob.call("CreateTaskPushNotificationConfig", taskId=running["id"], url=receiver.url("first"))

        cut_short = {"retentionDays": 1e-9}
        file.write_text(json.dumps({key: value for key, value in good.items() if key != "peers"} | cut_short))
        with refused("UNAUTHENTICATED"):
            await bob.list()
        gate.touch()
        await asyncio.sleep(1.2)  # retention looks once a second
        assert await states(server, [running, queued, asked]) == ["COMPLETED", "SUBMITTED", "INPUT_REQUIRED"]
        server.configure(withdrawn(good) | {"peers": peers("alice"), "typo": 1})
        await asyncio.sleep(SETTLE_SECONDS + 1.2)  # nothing is to happen, so there is no signal
        server.configure(good)
        assert answer(await bob.wait(queued)) == "ran" and state(await bob.get(asked)) == "INPUT_REQUIRED"
        for hook in "first", "hook":
            await receiver.until(lambda hook=hook: "TASK_STATE_COMPLETED" in json.dumps(receiver.accepted(hook)))


async def test_an_edit_made_while_the_server_was_down_cancels_too(server, settles_quickly, trace):
    work = {loser: await busy(server.peer(*loser), trace) for loser in LOSERS}
    await server.stop(kill="store" not in server.config)  # a killed replica's lease would have to run out
    server.configure(withdrawn(server.config))
    await server.start()
    for loser, words in LOSERS.items():
        running, queued, asked, approving = work[loser]
        await cancelled(server, [queued, asked], words)
        assert await states(server, [running, approving]) == ["FAILED", "FAILED"]
    assert not marks(trace)


async def test_an_agent_that_a_mistake_hides_at_start_keeps_its_tasks(server, settles_quickly):
    good, asked = server.config, await server.peer("alice", "deleted").send(steps(["ask", "Which?"]))
    await server.stop()
    # As when an agent is indented too far, and so becomes a key of the one above.
    server.configure(good | {"agents": {"default": AGENT, "narrowed": AGENT | {"deleted": AGENT}}})
    await server.start()
    await asyncio.sleep(QUICK_SETTLE_SECONDS + 1.2)  # nothing is to happen, so there is no signal
    assert await states(server, [asked]) == ["INPUT_REQUIRED"]
    server.configure(good)
    assert state(await server.peer("alice", "deleted").cancel(asked)) == "CANCELED"


async def test_a_task_that_waits_for_its_agent_to_be_mended_can_be_cancelled(server, gate):
    bob = server.peer("bob", "mistaken")
    running = await bob.start(steps(["hold", gate]))
    queued = [await bob.start(steps(), contextId=running["contextId"]) for _ in range(2)]
    server.configure(server.config | {"agents": CONFIG["agents"] | {"mistaken": AGENT | {"typo": 1}}})
    gate.touch()
    assert state(await bob.wait(running)) == "COMPLETED"
    assert [state(await bob.cancel(task)) for task in queued] == ["CANCELED"] * 2


@pytest.mark.parametrize("binding", BINDINGS)
async def test_a_disabled_agent_exists_only_for_the_owners_of_its_tasks(server, binding, gate, tmp_path):
    alice, nobody = (connect(server, binding, name, "paused") for name in ("alice", None))
    (large := tmp_path / "large").write_bytes(bytes(3_000_000))
    running = await alice.start(steps(["hold", gate], ["file", "large", large], ["say", "finished"]))
    queued = await alice.start(steps(), contextId=running["contextId"])
    doomed, nobodys = await alice.start(steps(["sleep", 600])), await nobody.send(steps(["ask", "Which?"]))
    server.configure(server.config | {"agents": CONFIG["agents"] | {"paused": AGENT | {"enabled": False}}})

    following = await alice.subscribe(running)
    assert state(await alice.cancel(doomed)) == state(await nobody.cancel(nobodys)) == "CANCELED"
    gate.touch()
    assert folded(await following.rest()) == "finished" and state(await alice.wait(queued)) == "REJECTED"
    assert running["id"] in [task["id"] for task in (await alice.list())["tasks"]]
    url = (await alice.get(running))["artifacts"][0]["parts"][0]["url"]
    async with server.http.get(url, headers=alice.headers) as response:
        assert await response.read() == large.read_bytes()

    for call in (alice.send(steps()), alice.stream(steps()), nobody.list(), nobody.get(running)):
        with refused("AGENT_NOT_FOUND"):
            await call
    for stranger in ("bob", "unknown"):
        with refused("UNAUTHENTICATED" if (binding, stranger) == ("grpc", "unknown") else "AGENT_NOT_FOUND") as there:
            await connect(server, binding, stranger, "paused").get(running)
        with refused(there.value.reason) as nowhere:
            await connect(server, binding, stranger, "absent").get(running)
        assert (there.value.status, there.value.error) == (nowhere.value.status, nowhere.value.error)
    async with server.http.get(f"{alice.url}/agent-card.json", headers=alice.headers) as response:
        assert response.status == 404
