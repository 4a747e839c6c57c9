"""Two whole stories, told through the official client."""

import base64
import io
import json
import re
import shutil
import tarfile

import pytest
from a2a import types
from google.protobuf.json_format import MessageToDict

from tests.admin.support import Api
from tests.dsh.support import alive, descendants, frames_of, needs_jail, official, stream
from tests.support.model import CACHE, INPUT_TOKENS, ScriptedModel, bash, call, say, script
from tests.support.server import Refused, Server, folded, last_state, reason, state, token_of

pytestmark = needs_jail


async def test_with_no_key_the_server_starts_and_a_provider_can_be_added(tmp_path):
    async with ScriptedModel() as model, Server(tmp_path, {"agents": {"default": {}}}) as server:
        assert "DEEPSEEK_API_KEY is not set" in server.output and "serve --demo" in server.output
        with pytest.raises(Refused, match="no key for its model provider"):
            await server.peer("alice").send("hello")
        api, provider = Api(server), {"baseUrl": f"{model.url}/v1"}
        await api.call("PATCH", "settings", settings={"providers": {"local": provider}})
        await api.call("PATCH", "agents/default", settings={"provider": "local", "model": "m"})
        assert state(await server.peer("alice").send("hello")) == "COMPLETED"


@pytest.mark.thorough  # the tutorial's test tells most of this story
async def test_a_newcomer_talks_runs_a_command_cancels_and_carries_on_after_a_kill(tmp_path):
    server = Server(tmp_path, env={"DSH_A2A_CACHE": str(CACHE)}, forked=False)
    async with server:
        token = re.search(r"only this once: (\S+)", server.output)[1]
        assert "serve --demo" in server.output
    server.arguments = ["--demo"]

    async with server, official(server, token) as client:
        frames = await frames_of(client, "My word is heron")
        context = frames[0]["task"]["contextId"]
        assert folded(frames).startswith('(Scripted demo reply.) You said "My word is heron".')
        assert len([frame for frame in frames if "artifactUpdate" in frame]) > 2

        frames = await frames_of(client, "run: echo $((6*7)) in $PWD", contextId=context)
        assert "42 in /workspace" in folded(frames) and last_state(frames) == "COMPLETED"

        frames = []
        async for frame in stream(client, "count", contextId=context):
            if "artifactUpdate" in frame and not folded(frames):
                await client.cancel_task(types.CancelTaskRequest(id=frames[0]["task"]["id"]))
            frames.append(frame)
        assert last_state(frames) == "CANCELED"

        await frames_of(client, "One more", contextId=context)
        processes = set(descendants(server))
        await server.restart(kill=True)
        frames = await frames_of(client, "What was my word?", contextId=context)
        assert 'This is message 5 here, and your first was "My word is heron"' in folded(frames)
        assert processes and not alive(processes)


def source_archive():
    source = b"def mean(xs):\n    return sum(xs) / (len(xs) - 1)\n"
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        entry = tarfile.TarInfo("stats/mean.py")
        entry.size = len(source)
        tar.addfile(entry, io.BytesIO(source))
    return archive.getvalue()


@pytest.mark.skipif(not shutil.which("diff"), reason="needs diff")
@pytest.mark.thorough
async def test_a_peer_sends_sources_answers_a_question_and_gets_a_patch_that_the_operator_allowed(tmp_path, model):
    question = {"id": "branch", "question": "Which branch?", "options": [{"label": "main"}, {"label": "release"}]}
    command = (
        "grep -q ZeroDivisionError inbox/build.log && tar xzf inbox/src.tar.gz && cp -r stats fixed && "
        "sed -i 's/(len(xs) - 1)/len(xs)/' fixed/mean.py; diff -u stats/mean.py fixed/mean.py > fix.patch"
    )
    steps = script(
        call("ask_user_question", {"questions": [question]}),
        bash(command),
        call("present", {"files": [{"path": "fix.patch"}]}),
        say("The divisor was off by one."),
    )
    files = {"src.tar.gz": source_archive(), "build.log": b"ZeroDivisionError in mean\r\n"}
    parts = [{"raw": base64.b64encode(content).decode(), "filename": name} for name, content in files.items()]
    server = Server(tmp_path, {"agents": {"default": {"approvals": ["bash"]}}}, env=model.env)

    async with server, official(server, token_of("alice")) as client:
        frames = await frames_of(client, [{"text": f"The build fails. {steps}"}, *parts])
        task_id = frames[0]["task"]["id"]
        assert last_state(frames) == "INPUT_REQUIRED" and "Which branch?" in reason(frames[-1]["statusUpdate"])

        async for frame in stream(client, "release", taskId=task_id):
            if "statusUpdate" in frame and state(frame["statusUpdate"]) == "AUTH_REQUIRED":
                assert not list(server.home.glob("workspaces/**/stats"))
                assert "tar xzf inbox/src.tar.gz" in (await server.cli("task", "get", task_id, "--json"))[1]
                assert (await server.cli("task", "approve", task_id))[0] == 0
        task = await server.peer("alice").wait({"id": task_id})
        assert task == MessageToDict(await client.get_task(types.GetTaskRequest(id=task_id)))

        assert state(task) == "COMPLETED" and "release" in json.dumps(model.requests[1].body["messages"][-1])
        [patch] = [artifact["parts"][0] for artifact in task["artifacts"] if artifact["name"] == "fix.patch"]
        assert b"+    return sum(xs) / len(xs)\n" in base64.b64decode(patch["raw"])
        assert task["metadata"]["dsh"]["usage"] == {"inputTokens": 4 * INPUT_TOKENS, "outputTokens": 4}
        usage = (await server.cli("usage", "--json"))[1]
        assert "alice" in usage and re.search(rf'"inputTokens": ?{4 * INPUT_TOKENS}\b', usage)
