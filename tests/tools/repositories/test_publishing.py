"""The real DSH publishes a branch to a real git server, across a crash."""

import os
import signal

import pytest

from tests.dsh.support import completed, needs_jail, pid_of
from tests.support.git_server import CREDENTIALS, GitServer
from tests.support.model import bash, call, script
from tests.support.server import Server, answer, eventually

pytestmark = needs_jail

BRANCH = "a2a/alice/one"
PUBLISH = call("publish", {"repository": "app"})


@pytest.mark.thorough
async def test_a_push_whose_outcome_is_unknown_can_be_replaced_but_not_somebody_elses_commit(tmp_path, model):
    async with GitServer(tmp_path / "git") as git_server:
        app = git_server.create("app", {"a.txt": "a\n"})
        pushes, go = tmp_path / "pushes", tmp_path / "go"
        (hook := app.path / "hooks/post-receive").parent.mkdir()
        hook.write_text(f"#!/bin/sh\necho >> {pushes}\ntimeout 60 sh -c 'until [ -e {go} ]; do sleep 0.05; done'\n")
        hook.chmod(0o700)
        config = {
            "repositories": {"app": app.settings | {"publish": True}},
            "agents": {"default": {"repositories": ["app"], "card": {"skills": [{"id": "chat"}]}}},
        }
        async with Server(tmp_path, config, env=model.env, credentials=CREDENTIALS) as server:
            alice = server.peer()
            steps = bash("echo first > app/a.txt"), PUBLISH, bash("echo second > app/a.txt"), PUBLISH
            task = await alice.start(script(*steps), contextId="one")
            await eventually(pushes.exists)
            os.kill(await pid_of(server, "alice"), signal.SIGKILL)
            await eventually(lambda: "runtime failed" in server.log)
            go.touch()

            task, commit = await alice.wait(task), app.git("rev-parse", BRANCH)
            assert answer(task) == f"The branch {BRANCH} is now at {commit}."
            assert (app.git("show", f"{BRANCH}:a.txt"), pushes.read_text()) == ("second", "\n\n")
            assert task["metadata"]["dsh"]["repositories"]["app"]["publishedCommit"] == commit
            assert [artifact["name"] for artifact in task["artifacts"]] == ["result", "app.patch"]

            theirs = app.commit({"b.txt": "theirs\n"}, branch=BRANCH)
            refused = await completed(alice, script(bash("echo third > app/a.txt"), PUBLISH), contextId="one")
            assert "app was not published" in answer(refused) and app.git("rev-parse", BRANCH) == theirs
