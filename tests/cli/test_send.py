import asyncio
import base64
import json
import os
import pty
import signal
import subprocess

import pytest

from dsh_a2a.cli.call_display import CallDisplay
from dsh_a2a.client import Client
from tests.support.remote import MockRemote
from tests.tools.remotes.support import TOKEN, Host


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
    context = ends["FAILED"][2].split()[-1]
    assert ends["FAILED"][1:] == ("", f"FAILED: Because\\x1b[2J.\nContinue with --context {context}\n")
    _, output, _ = await home.cli("send", "r", "again", "--context", context, "--json")
    assert json.loads(output)["task"]["contextId"] == context
    status, output, _ = await home.cli("send", "r", "west", "--task", ends["INPUT_REQUIRED"][2].split()[-1])
    assert (status, output) == (0, "final west\n")


async def test_no_result_says_why(home, remote):
    targets = remote.url, "typo", f"{remote.url}/typo"
    ends = await asyncio.gather(*(home.cli("send", target, "hi", "--task", "t") for target in targets))
    assert [end[:2] for end in ends] == [(2, "")] * 3
    assert ends[0][2].endswith("No credential was sent.\n") and "nor a remote (r)" in ends[1][2]
    assert ends[2][2].startswith("Error: No agent card was found.")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_a_terminal_gets_the_text_live_and_a_signal_cancels(home, remote, stop):
    ours, theirs = pty.openpty()
    # A suite that a shell started in the background ignores SIGINT, and its children would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = await asyncio.create_subprocess_exec(
        *home.command("send", "r", "hang"), env=home.env, stdout=theirs, stderr=subprocess.PIPE
    )
    signal.signal(signal.SIGINT, earlier)
    os.close(theirs)
    assert await asyncio.to_thread(os.read, ours, 100) == b"draft"
    process.send_signal(stop)
    _, errors = await process.communicate()
    os.close(ours)
    assert (process.returncode, errors.strip()) == (128 + stop, b"The task is CANCELED.")
    assert remote.calls("CancelTask")[-1].params["id"] == list(remote.tasks)[-1]


LONG = "An answer that is too long to repeat by chance."


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([("a", "1", False), ("a", "2", True), ("b", "3", False), ("b", "34", False)], "12\n\n34\n"),
        ([("a", "draft", False), ("a", "final", False), ("a", "!", True)], "draft\nfinal!\n"),
        ([("a", "Pick:", False), ("a", [{"data": [1]}, {"data": 2}], True)], "Pick:\n[1]\n2\n"),
        ([("a", LONG, False), ("b", LONG, False)], f"{LONG}\n"),
        ([(name, name, True) for name in "ab" * 50], f"a\n\nb\n{'a' * 50}\n\n{'b' * 50}\n"),
        ([("a", "1", False), ("b", "10%", False), ("b", "50%", False), ("b", "2", False)], "1\n\n10%\n1\n\n2\n"),
    ],
)
async def test_live_output_repeats_only_what_the_agent_took_back_or_interleaved(capfd, chunks, expected):
    async def behave(turn):
        await turn.begin()
        for name, text, append in chunks:
            await turn.chunk(text, artifact=name, append=append)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote, await Client.connect(remote.url) as client:
        await CallDisplay(client.send("go"), live=True, json=False).watch()
    assert capfd.readouterr().out == expected


@pytest.mark.parametrize("live", [False, True])
async def test_reasoning_is_not_printed(capfd, live):
    async def behave(turn):
        await turn.begin()
        await turn.chunk([{"text": "Maybe 3, or perhaps 4", "metadata": {"adk_thought": True}}])
        await turn.chunk("2 seats are left.", append=True)
        await turn.status("COMPLETED")

    async with MockRemote(behave) as remote, await Client.connect(remote.url) as client:
        await CallDisplay(client.send("go"), live=live, json=False).watch()
    assert capfd.readouterr().out == "2 seats are left.\n"


async def test_an_empty_answer_is_no_result_and_json_holds_an_answer_that_came_in_statuses(tmp_path):
    async def behave(turn):
        await turn.begin()
        await turn.status("WORKING", turn.text.strip())
        await turn.status("COMPLETED")

    async with MockRemote(behave, card={"provider": "Acme"}) as remote, Host(tmp_path, r=remote) as host:
        empty, said = await asyncio.gather(
            host.files.cli("send", "r", " "), host.files.cli("send", "r", "42", "--json")
        )
        result = await host.context().call("r__ask", data={"a": 1})
    assert empty[:2] == (2, "") and "gave no answer" in empty[2] and "are ignored: provider" in empty[2]
    assert json.loads(said[1])["task"]["history"][0]["parts"] == [{"text": "42"}]
    assert result.is_error and "gave no answer" in result.text and "handle:" not in result.text
