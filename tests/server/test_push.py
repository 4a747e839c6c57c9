"""Push notifications, to receivers on loopback."""

import asyncio
import json
import resource
import socket
import sqlite3
from contextlib import closing

import pytest
from aiohttp.abc import AbstractResolver

from dsh_a2a.config.settings import PushSettings
from dsh_a2a.engine.push.webhook_client import Webhooks
from dsh_a2a.store.webhooks import Webhook
from tests.support.bindings import refused
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import numbers, without_repeats
from tests.support.server import Server, answer, eventually, folded, last_state, reason, state

SECRETS = {"token": "hook-token-e1b7", "authentication": {"scheme": "Bearer", "credentials": "hook-secret-93af"}}


def inline(receiver, name="hook", **more):
    return {"returnImmediately": True, "taskPushNotificationConfig": {"url": receiver.url(name), **more}}


async def to_the_end(receiver, name="hook"):
    await receiver.until(lambda: "TASK_STATE_COMPLETED" in json.dumps(receiver.accepted(name)))
    return receiver.accepted(name)


async def test_the_four_methods(peer, receiver):
    alice = peer()
    task = {"taskId": (await alice.send(steps(["ask", "Wait."])))["id"]}
    minted = await alice.call("CreateTaskPushNotificationConfig", **task, url=receiver.url("a"), **SECRETS)
    named = await alice.call("CreateTaskPushNotificationConfig", **task, url=receiver.url("b"), id="b/图 1")
    assert minted == task | SECRETS | {"url": receiver.url("a"), "id": minted["id"]}
    assert await alice.call("GetTaskPushNotificationConfig", **task, id="b/图 1") == named
    first = await alice.call("ListTaskPushNotificationConfigs", **task, pageSize=1)
    second = await alice.call("ListTaskPushNotificationConfigs", **task, pageToken=first["nextPageToken"])
    assert (first["configs"], second["configs"], second.get("nextPageToken", "")) == ([minted], [named], "")
    for _ in range(2):
        assert await alice.call("DeleteTaskPushNotificationConfig", **task, id=minted["id"]) == {}
    with refused("TASK_NOT_FOUND"):
        await alice.call("GetTaskPushNotificationConfig", **task, id=minted["id"])
    await alice.send(steps(), **task)
    await to_the_end(receiver, "b")
    assert not receiver.arrivals["a"]


async def test_every_delivery_carries_the_credentials_and_nothing_else_shows_them(server, peer, receiver, gate, admin):
    receiver.scripts["inline"] = [500, 200]
    task = await peer().send(steps(["hold", gate], ["say", "done"]), inline(receiver, "inline", **SECRETS))
    url = receiver.url("later") + "?key=hook-query-55c2"
    await peer().call("CreateTaskPushNotificationConfig", taskId=task["id"], url=url, **SECRETS)
    gate.touch()
    for name in "inline", "later":
        assert folded(await to_the_end(receiver, name)) == "done"
        for headers, body, _ in receiver.arrivals[name]:
            assert headers["Authorization"] == "Bearer hook-secret-93af"
            assert headers["X-A2A-Notification-Token"] == "hook-token-e1b7"
            assert headers["Content-Type"] == "application/a2a+json"
            [update] = body.values()
            assert update.get("taskId", update.get("id")) == task["id"]
    await eventually(lambda: any(task["id"] in line and "push" in line for line in server.log.splitlines()))
    shown = server.log + json.dumps([await admin(server, f"/api/tasks/{task['id']}"), await peer().get(task)])
    assert "hook-" not in shown


async def test_a_failing_receiver_is_retried_and_a_hanging_one_holds_nothing_up(server, receiver, admin):
    receiver.scripts |= {"flaky": [503, 503, 200], "hanging": [None]}
    alice = server.peer("alice", "impatient")
    task = await alice.send(steps(["ask", "Ready?"]))
    for name in "hanging", "flaky":
        await alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], id=name, url=receiver.url(name))
    assert state(await alice.send(steps(["say", "done"]), taskId=task["id"])) == "COMPLETED"
    assert folded(await to_the_end(receiver, "flaky")) == "done"
    assert [arrival.status for arrival in receiver.arrivals["flaky"]][:3] == [503, 503, 200]
    assert numbers(receiver.arrivals["flaky"]) == [1, 1, *range(1, len(receiver.accepted("flaky")) + 1)]

    async def views():
        hanging, flaky = (await admin(server, f"/api/tasks/{task['id']}"))["webhooks"]
        return (hanging["status"], flaky["status"]) == ("failing", "delivered") and hanging

    assert "did not answer within 100 ms" in (await eventually(views))["error"]
    await alice.call("DeleteTaskPushNotificationConfig", taskId=task["id"], id="hanging")


async def test_updates_arrive_in_order_with_chunks_merged(server, receiver):
    script = steps(["progress", "first"], ["count", 1, 200, 0.001], ["progress", "second"], ["count", 201, 300, 0])
    await server.peer().send(script, inline(receiver))
    bodies = await to_the_end(receiver)
    assert folded(bodies) == "".join(f"{number} " for number in range(1, 301))
    said = [reason(body["statusUpdate"]) for body in bodies if "statusUpdate" in body]
    assert (list(filter(None, said)), last_state(bodies[-1:])) == (["first", "second"], "COMPLETED")
    assert len(bodies) < 30


async def test_a_configuration_that_is_repeated_with_an_answer_is_one_webhook(peer, receiver):
    alice, configuration = peer(), inline(receiver) | {"returnImmediately": False}
    task = await alice.send(steps(["ask", "Ready?"]), configuration)
    await alice.send(steps(["say", "a"], ["progress", "half"], ["say", "b"]), configuration, taskId=task["id"])
    assert len((await alice.call("ListTaskPushNotificationConfigs", taskId=task["id"]))["configs"]) == 1
    assert folded(await to_the_end(receiver)) == "ab"


async def test_a_redirect_is_not_followed(server, receiver):
    receiver.scripts["hook"] = [307, 302, 200]
    await server.peer().send(steps(), inline(receiver, **SECRETS))
    await to_the_end(receiver)
    assert list(receiver.arrivals) == ["hook"]


@pytest.fixture(scope="module")
async def fragile(tmp_path_factory):
    """A server that tests may stop, as long as they start it again."""
    push = {"allowHosts": ["127.0.0.1"], "retryDelayMs": 20}
    agents = {"default": push, "hasty": push | {"maxAttempts": 1}}
    config = {"agents": {name: {"executor": PUPPET, "push": push} for name, push in agents.items()}}
    async with Server(tmp_path_factory.mktemp("push"), config) as server:
        yield server
        assert "Traceback" not in server.log


async def test_what_is_owed_is_delivered_after_a_crash(fragile, receiver):
    receiver.scripts["hook"] = [503]
    script = steps(["say", "a"], ["progress", "half"], ["say", "b"])
    await fragile.peer().send(script, inline(receiver, **SECRETS) | {"returnImmediately": False})
    await receiver.until(lambda: receiver.arrivals["hook"])
    await fragile.stop(kill=True)
    receiver.scripts["hook"] = [200]
    await fragile.start()
    bodies = await to_the_end(receiver)
    assert (folded(bodies), last_state(bodies[-1:]), "half" in json.dumps(bodies)) == ("ab", "COMPLETED", True)
    assert receiver.arrivals["hook"][-1].headers["Authorization"] == "Bearer hook-secret-93af"


async def test_a_post_that_is_repeated_after_a_crash_has_the_same_number_and_body(fragile, receiver, tmp_path):
    def texts():
        return [arrival for arrival in receiver.arrivals["hook"] if "artifactUpdate" in arrival.body]

    gates = [tmp_path / name for name in "123"]
    script = steps(
        ["say", "a"], *(s for gate, text in zip(gates, "bcd", strict=True) for s in (["hold", gate], ["say", text]))
    )
    alice = fragile.peer()
    task = await alice.send(script, inline(receiver))
    await receiver.until(texts)
    receiver.scripts["hook"] = [None]
    gates[0].touch()
    await receiver.until(lambda: len(texts()) == 2)  # "b" has arrived, and its answer is lost
    gates[1].touch()

    async def has_more_text():
        return answer(await alice.get(task)) == "abc"

    await eventually(has_more_text)
    await fragile.stop(kill=True)
    receiver.scripts["hook"] = [200]
    await fragile.start()
    await receiver.until(lambda: "TASK_STATE_FAILED" in json.dumps(receiver.accepted("hook")))
    assert folded([arrival.body for arrival in texts()]) == "abbc"
    assert folded(without_repeats(receiver.arrivals["hook"])) == "abc"


async def start_a_post(server, receiver):
    """Ends a task whose first notification has arrived, and is not yet answered."""
    receiver.answering.clear()
    script = steps(["progress", "once"], ["sleep", 0.05], ["say", "a"])
    await server.peer().send(script, inline(receiver) | {"returnImmediately": False})
    await receiver.until(lambda: receiver.arrivals["hook"])


async def test_an_orderly_restart_repeats_nothing(fragile, receiver):
    await start_a_post(fragile, receiver)
    asyncio.get_running_loop().call_later(0.2, receiver.answering.set)
    await fragile.restart()
    assert json.dumps(await to_the_end(receiver)).count("once") == 1


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_repeats_nothing(fragile, receiver):
    await start_a_post(fragile, receiver)
    resource.prlimit(fragile.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    receiver.answering.set()

    async def is_full():
        return (await fragile.http.get(f"{fragile.url}/readyz")).status == 503

    await eventually(is_full)
    resource.prlimit(fragile.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert json.dumps(await to_the_end(receiver)).count("once") == 1


async def test_a_webhook_that_is_revived_after_the_events_have_gone_gets_the_whole_result(fragile, receiver, admin):
    alice = fragile.peer("alice", "hasty")
    receiver.scripts["hook"] = [200, 200, 200, 500]
    script = steps(*(["artifact", name, name, False] for name in "wxyz"), ["sleep", 0.05], ["say", "a"])
    task = await alice.send(script, inline(receiver, id="h"))

    async def is_abandoned():
        view = await admin(fragile, f"/api/tasks/{task['id']}")
        return view["webhooks"][0]["status"] == "abandoned"

    await alice.wait(task)
    await eventually(is_abandoned)
    with closing(sqlite3.connect(fragile.home / "store.sqlite3", timeout=30)) as db, db:
        db.execute("DELETE FROM events")  # as the server does half a minute later
    receiver.scripts["mended"] = [200, 500, 200]
    mended = {"taskId": task["id"], "id": "h", "url": receiver.url("mended")}
    await alice.call("CreateTaskPushNotificationConfig", **mended)
    await eventually(is_abandoned)
    await alice.call("CreateTaskPushNotificationConfig", **mended)
    *updates, _ = await to_the_end(receiver, "mended")
    assert [update["artifactUpdate"]["artifact"]["artifactId"] for update in updates] == [*"wxyz", "result"]
    assert min(numbers(receiver.arrivals["mended"])) > max(numbers(receiver.arrivals["hook"]))


@pytest.mark.parametrize("status", [200, 500])
async def test_a_webhook_that_is_replaced_during_a_post_takes_over_from_it(fragile, receiver, status):
    alice, receiver.scripts["old"] = fragile.peer("alice", "hasty"), [status]
    task = await alice.send(steps(["say", "whole"]))
    receiver.answering.clear()
    for name in "old", "new":
        await alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], id="h", url=receiver.url(name))
        await receiver.until(lambda: receiver.arrivals["old"])
    receiver.answering.set()
    later = await to_the_end(receiver, "new")
    assert (len(receiver.arrivals["old"]), len(receiver.accepted("old") + later)) == (1, 2)


async def test_a_webhook_that_is_registered_after_the_end_gets_the_result(server, receiver):
    task = await server.peer().send(steps(["say", "a"], ["sleep", 0.05], ["say", "b"], ["sleep", 0.05]))
    await server.peer().call("CreateTaskPushNotificationConfig", taskId=task["id"], url=receiver.url("hook"))
    assert folded(await to_the_end(receiver)) == "ab"


async def test_one_peers_hanging_webhooks_delay_no_other_peers(server, receiver):
    receiver.scripts["hanging"] = [None]
    bob, hooks = server.peer("bob"), []
    for _ in range(3):
        task = await bob.send(steps())
        hooks += [{"taskId": task["id"], "id": str(number)} for number in range(16)]
    for hook in hooks:
        await bob.call("CreateTaskPushNotificationConfig", **hook, url=receiver.url("hanging"))
    await receiver.until(lambda: len(receiver.arrivals["hanging"]) >= 32)
    await server.peer().send(steps(), inline(receiver))
    await to_the_end(receiver)
    assert len(receiver.arrivals["hanging"]) == 32
    for hook in hooks:
        await bob.call("DeleteTaskPushNotificationConfig", **hook)


@pytest.mark.parametrize("caller", [("idle", "quiet"), (None, "open")])
async def test_push_is_refused_when_it_is_off_and_to_anonymous_callers(peer, receiver, caller):
    named = {"taskId": "any", "id": "any"}
    for method, params in (
        ("CreateTaskPushNotificationConfig", named | {"url": receiver.url("hook")}),
        ("GetTaskPushNotificationConfig", named),
        ("ListTaskPushNotificationConfigs", {"taskId": "any"}),
        ("DeleteTaskPushNotificationConfig", named),
    ):
        with refused("PUSH_NOTIFICATION_NOT_SUPPORTED"):
            await peer(*caller).call(method, **params)
    with refused("PUSH_NOTIFICATION_NOT_SUPPORTED"):
        await peer(*caller).send(steps(), inline(receiver))


async def test_a_bad_configuration_is_refused_and_makes_no_task(peer, receiver):
    for agent, bad in (
        ("echo", {}),  # its allowHosts is empty
        ("echo", {"url": receiver.url("hook", "localhost")}),
        ("echo", {"url": receiver.url("hook", "[::ffff:127.0.0.1]")}),
        ("default", {"url": receiver.url("hook").replace("http", "ftp")}),
        ("default", {"url": receiver.url("hook", "user:password@127.0.0.1")}),
        ("default", {"token": "a\r\nX-Injected: b"}),
        ("default", {"authentication": {"scheme": "Bearer a", "credentials": "b"}}),
    ):
        with refused("INVALID_PARAMS"):
            await peer("idle", agent).send("[]", inline(receiver, **bad))
        assert not (await peer("idle", agent).list()).get("tasks")
    assert not receiver.arrivals


class Resolver(AbstractResolver):
    def __init__(self, *addresses):
        self.addresses, self.asked = addresses, 0

    async def resolve(self, host, port=0, family=socket.AF_INET):
        self.asked += 1
        fields = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [fields | {"host": address} for address in self.addresses]

    async def close(self):
        pass


async def post(resolver, allow_hosts, url):
    webhooks = Webhooks(resolver)
    try:
        return await webhooks.post(PushSettings(allow_hosts=allow_hosts), Webhook(url), b"{}", 1)
    finally:
        await webhooks.close()


@pytest.mark.parametrize("allow_hosts", [[], ["hook.test"], ["*.test"], ["127.0.0.1:1"]])
async def test_a_name_that_leads_to_loopback_is_refused_when_connecting(receiver, allow_hosts):
    assert "allowHosts" in await post(Resolver("127.0.0.1"), allow_hosts, receiver.url("hook", "hook.test"))
    assert not receiver.arrivals


async def test_the_address_that_was_checked_is_the_one_that_is_used(receiver):
    resolver = Resolver("127.0.0.1")
    assert await post(resolver, ["127.0.0.1"], receiver.url("hook", "hook.test")) == ""
    assert (resolver.asked, receiver.accepted("hook")) == (1, [{}])


@pytest.mark.parametrize("address", ["10.1.2.3", "192.168.1.1", "100.64.0.1", "169.254.1.1", "fd00::1", "0.0.0.0"])
async def test_a_private_address_is_refused_by_the_policy_itself(address):
    """Nothing here can connect, even if the policy is wrong."""
    with pytest.raises(OSError, match="allowHosts"):
        await Webhooks(Resolver(address))._policy(PushSettings()).resolve("hook.test", 443)
