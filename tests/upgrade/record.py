"""Has a release write a home and a store of each kind, and keeps them with what that release answered about them.

    git worktree add ../released COMMIT
    python -m tests.upgrade.record ../released tests/upgrade/0.1.0

The release makes its own first start, is configured with its own commands, and is killed while it works.
"""

import asyncio
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from tests.admin.support import Api
from tests.support import postgres
from tests.support.model import ScriptedModel, bash, call, fail, hold, say, script
from tests.support.receiver import Receiver
from tests.support.server import Peer, Server, eventually, state

RECEIVER = {"host": "127.0.1.95", "port": 19495}  # the store holds its address
TEXT = "你好 \0🙂 1.10"
REPORT = b"".join(b"%d\n" % (n % 10) for n in range(150_000))  # too large to be delivered inline
ASKED = script(call("ask_user_question", {"questions": [{"id": "q", "question": "Which colour?"}]}), say("Noted."))
ADMIN_READS = {"usage": {"days": 3660}, "audit": {}, "contexts": {}}


def sign_in(server):
    """The admin API, and a function that gives a peer, with the tokens that the release made."""
    tokens = YAML().load(server.home / ".credentials.yaml")["refs"]
    return Api(server, tokens["A2A_ADMIN_TOKEN"]), lambda name, agent: Peer(server, agent, tokens[f"A2A_PEER_{name}"])


async def _work(server, model, receiver):
    """Returns each task by a name, with its peer and agent."""
    api, peer = sign_in(server)
    tasks = {}

    async def send(name, who, agent, content, *, wait=True, **fields):
        caller = peer(who, agent)
        task = await (caller.send if wait else caller.start)(content, **fields)
        tasks[name] = {"peer": who, "agent": agent, "task": task}
        return task

    await send("text", "FIRST", "echo", TEXT, messageId="once", contextId="对话")
    parts = [{"data": {"n": [1, 2.5]}}, {"raw": "AAEC/w==", "filename": "a.bin", "mediaType": "image/png"}]
    await send("parts", "BOB", "echo", parts, metadata={"ticket": 7})

    write = "echo plum > note.txt; for n in $(seq 0 149999); do echo $((n % 10)); done > report.txt"
    present = call("present", {"files": [{"path": "report.txt"}]})
    first = script(bash(write), present, say("The password is quince."))
    await send("conversation", "FIRST", "default", f"Remember the marmalade. {first}")
    await send("failed", "BOB", "default", script(fail(401)))
    canceled = await send("canceled", "BOB", "default", script(say("so far", hold("canceled"))), wait=False)
    await model.reached("canceled")
    await peer("BOB", "default").cancel(canceled)

    receiver.scripts["hook"] = [503]
    hook = {
        "url": receiver.url("hook"),
        "token": "hook-token",
        "authentication": {"scheme": "Basic", "credentials": "eDp5"},
    }
    asking = await send("question", "FIRST", "default", ASKED, configuration={"taskPushNotificationConfig": hook})
    assert state(asking) == "INPUT_REQUIRED"
    await receiver.until(lambda: receiver.arrivals["hook"])

    running = await send("running", "FIRST", "default", script(say("half", hold("killed"))), wait=False)
    await model.reached("killed")
    await send("queued", "FIRST", "default", script(say("ran once")), wait=False, contextId=running["contextId"])
    await api.post("keys/rotate", revoke=True)
    await server.http.post(peer("BOB", "echo").url, headers={"Authorization": "Bearer wrong"})

    async def all_is_stored():
        actions = {entry["action"] for entry in (await api.get("audit"))["entries"]}
        return len(actions) >= 4 and (await peer("FIRST", "default").get(running)).get("artifacts")

    await eventually(all_is_stored)
    return tasks


async def _answers(server, tasks):
    api, peer = sign_in(server)
    for each in tasks.values():
        caller = peer(each["peer"], each["agent"])
        each["task"] = await caller.get(each["task"])
        each["webhooks"] = await caller.call("ListTaskPushNotificationConfigs", taskId=each["task"]["id"])
    keys = await (await server.http.get(f"{peer('FIRST', 'echo').url}/.well-known/jwks.json")).json()
    admin = {path: await api.get(path, **fields) for path, fields in ADMIN_READS.items()}
    return {"url": server.url, "tasks": tasks, "keys": keys, **admin}


async def record(release, output, url):
    """`url` is a database's, or empty for SQLite."""
    with tempfile.TemporaryDirectory() as folder:
        async with ScriptedModel() as model, Receiver(**RECEIVER) as receiver:
            env = model.env | {"PYTHONPATH": str(release / "src"), "DSH_A2A_CACHE": f"{folder}/cache"}
            server = Server(folder, env=env, forked=False)
            async with server:
                pass
            with open(server.home / "config.yaml", "a") as config:
                config.write("    inputTimeoutMs: 0\n    push: {allowHosts: [127.0.0.0/8]}\nadminListen: 127.0.0.1:0\n")
                config.write(f"store: {url}\n" if url else "")
            for file in server.home.glob("store.*") if url else ():
                file.unlink()
            async with server:
                for words in ("peer add bob", "agent add echo --executor echo --peer first --peer bob"):
                    status, _, errors = await server.cli(*words.split())
                    assert status == 0, errors
                answers = await _answers(server, await _work(server, model, receiver))
        Path(folder, "answers.json").write_text(json.dumps(answers, indent=1))
        if url:
            argv = [postgres.program("pg_dump"), "--no-owner", "--inserts", url]
            # Only a recent psql knows \restrict.
            Path(folder, "store.sql").write_bytes(
                re.sub(rb"(?m)^\\(un)?restrict .*", b"", subprocess.check_output(argv))
            )
        with tarfile.open(output, "w:xz") as tar:
            for name in ("answers.json", "home", *["store.sql"] * bool(url)):
                tar.add(
                    Path(folder, name),
                    name,
                    filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False),
                )


if __name__ == "__main__":
    release, output = (Path(argument).resolve() for argument in sys.argv[1:])
    for kind, url in (("sqlite", ""), ("postgres", postgres.fresh_database())):
        asyncio.run(record(release, output / f"{kind}.tar.xz", url))
