"""Which delivered files go inline. Many callers cannot fetch a URL with their token, and some refuse over 4 MiB."""

import base64
import json
import random

import pytest

from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import answer, state

CONFIG = {
    "agents": {
        "default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}},
        "small": {"executor": PUPPET, "maxOutputBytes": 1_000_000},
    }
}


@pytest.fixture
def file(tmp_path):
    def step(size):
        (path := tmp_path / str(size)).write_bytes(random.Random(size).randbytes(size))
        return ["file", str(size), path]

    return step


async def kinds(peer, task):
    """How each file came, once its content has been checked."""
    found = []
    for [part] in (each["parts"] for each in task["artifacts"] if each["artifactId"] != "result"):
        if "raw" in part:
            content = base64.b64decode(part["raw"])
        else:
            content = await (await peer.server.http.get(part["url"], headers=peer.headers)).read()
        assert content == random.Random(size := int(part["filename"])).randbytes(size)
        found.append("raw" if "raw" in part else "url")
    return found


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([2_990_000], ["raw"]),
        ([3_000_001, 1_000_000], ["url", "raw"]),
        ([1_400_000, 1_400_001, 1_400_002, 150_000, 150_001, 9], ["raw", "raw", "url", "raw", "url", "raw"]),
    ],
)
async def test_files_go_inline_while_the_whole_task_fits_in_4_mib(alice, file, sizes, expected):
    task = await alice.send(steps(*map(file, sizes)))
    assert await kinds(alice, task) == expected
    assert len(json.dumps(task)) < 4 << 20


async def test_text_and_earlier_runs_take_room(alice, file):
    asking = await alice.send(steps(file(1_500_000), ["ask", "More?"]))
    task = await alice.send(steps(["flood", 1_000_000, 1], file(1_000_000), file(500_000)), taskId=asking["id"])
    assert await kinds(alice, task) == ["raw", "url", "raw"]


async def test_a_small_file_stays_inline_after_a_large_upload(alice, file):
    upload = {"raw": base64.b64encode(bytes(3_100_000)).decode()}
    task = await alice.send([{"text": steps(file(256 << 10), file(300_000))}, upload])
    assert await kinds(alice, task) == ["raw", "url"]


async def test_a_large_file_does_not_use_up_the_output_limit(server, file):
    peer = server.peer("alice", "small")
    task = await peer.send(steps(file(700_000), file(300_000), ["flood", 500_000, 1]))
    assert (state(task), len(answer(task)), await kinds(peer, task)) == ("COMPLETED", 500_000, ["url", "raw"])


async def test_a_webhook_gets_a_large_file_as_a_url(alice, file):
    async with Receiver() as receiver:
        task = await alice.send(steps(file(1_000_000)), {"taskPushNotificationConfig": {"url": receiver.url("hook")}})
        await receiver.until(lambda: "COMPLETED" in str(receiver.accepted("hook")))
    assert await kinds(alice, task) == ["url"]
