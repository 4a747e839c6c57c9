import asyncio
import base64
import json
import os
import pty
import signal
import subprocess

import pytest

from tests.remotes.support import TOKEN, Host
from tests.support.remote import MockRemote


async def behave(turn):
    await turn.begin()
    if turn.text.isupper():
        await turn.status(turn.text, "Because\x1b[2J.")
        return
    await turn.chunk("draft")
    if turn.text != "hang":
        await turn.chunk("final ")
        await turn.chunk(turn.text, append=True)
        if files := turn.message["parts"][1:]:
            await turn.chunk(files, artifact="files")
        await turn.status("COMPLETED", f"final {turn.text}")


@pytest.fixture(scope="module")
async def remote():
    async with MockRemote(behave, require={"Authorization": f"Bearer {TOKEN}"}) as mock:
        yield mock


@pytest.fixture
def home(tmp_path, remote):
    return Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN"})).files


async def test_a_pipe_gets_the_answer_once_and_files_go_both_ways(home, remote):
    (home.folder / "图.png").write_bytes(b"\x89\x00")
    status, output, errors = await home.cli("send", "r", "-", "--file", "图.png", stdin="\ufeff你好".encode())
    assert (status, output) == (0, "final 你好\n")
    assert (home.folder / "remote-files" / "图.png").read_bytes() == b"\x89\x00"
    assert base64.b64decode(remote.sends[-1].message["parts"][1]["raw"]) == b"\x89\x00"

    context = errors.split()[-1]
    options = ["--token-env", "REMOTE_TOKEN", "--context", context, "--skill", "ask", "--json"]
    status, output, _ = await home.cli("send", remote.url, "more", *options)
    assert (status, json.loads(output)["task"]["contextId"]) == (0, context)
    assert remote.sends[-1].message["metadata"] == {"skill": "ask"}


async def test_the_exit_status_is_the_final_state(home, remote):
    expected = {"FAILED": 1, "INPUT_REQUIRED": 3, "AUTH_REQUIRED": 4, "REJECTED": 5, "CANCELED": 6}
    ends = dict(zip(expected, await asyncio.gather(*(home.cli("send", "r", each) for each in expected)), strict=True))
    assert {state: end[0] for state, end in ends.items()} == expected
    assert ends["FAILED"][1:] == ("", "FAILED: Because\\x1b[2J.\n")
    status, output, _ = await home.cli("send", "r", "west", "--task", ends["INPUT_REQUIRED"][2].split()[-1])
    assert (status, output) == (0, "final west\n")


async def test_no_result_says_why(home, remote):
    ends = await asyncio.gather(home.cli("send", remote.url, "hi"), home.cli("send", "typo", "hi"))
    assert [end[:2] for end in ends] == [(2, "")] * 2
    assert "No credential was sent" in ends[0][2] and "nor a remote (r)" in ends[1][2]


async def test_a_terminal_gets_the_text_live_and_ctrl_c_cancels(home, remote):
    ours, theirs = pty.openpty()
    process = await asyncio.create_subprocess_exec(
        *home.command("send", "r", "hang"), env=home.env, stdout=theirs, stderr=subprocess.PIPE
    )
    os.close(theirs)
    assert await asyncio.to_thread(os.read, ours, 100) == b"draft"
    process.send_signal(signal.SIGINT)
    _, errors = await process.communicate()
    os.close(ours)
    assert (process.returncode, errors.strip()) == (130, b"The task is CANCELED.")
    assert remote.calls("CancelTask")[-1].params["id"] == list(remote.tasks)[-1]
