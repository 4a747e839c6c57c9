"""`dsh-a2a probe` as a process: its exit status, its tokens and what it prints."""

import json
import socket

import pytest

from dsh_a2a.client import ClientError
from tests.probe.proxy import Proxy, rewrite
from tests.probe.runs import run
from tests.support.server import token_of

ALICE = token_of("alice")


async def test_a_sound_server_exits_0_with_json_and_tokens_from_stdin(server):
    tokens = f"\ufeff{ALICE}\r\n{token_of('bob')}\r\n".encode()
    arguments = ["--token-stdin", "--json", "--only", "second-peer", "--binding", "jsonrpc"]
    status, output, _ = await server.cli("probe", server.url, *arguments, stdin=tokens)

    report = json.loads(output)
    assert (status, report["error"]) == (0, None)
    assert report["counts"] == {"pass": len(report["results"]), "fail": 0, "warn": 0, "skip": 0}
    assert report["results"][-1] == {
        "binding": "JSONRPC",
        "group": "second-peer",
        "check": "It cannot cancel a running task",
        "section": "13.1",
        "verdict": "pass",
        "detail": "",
        "blocked": False,
    }


async def test_a_mismatch_exits_1_and_the_servers_words_stay_text(server):
    words = f"\x1b[2J[bold]\u202e{ALICE}\n  PASS  forged"
    async with Proxy(server.url, replies=rewrite("(?s).+", words, "tasks/get")) as proxy:
        status, output, _ = await server.cli("probe", proxy.url, "--token-env", "A2A_PEER_ALICE", "--only", "retired")

    assert status == 1
    assert "  FAIL  The method names of 0.3 are not found §9.4" in output
    assert r"\x1b[2J[bold]\u202e[token]" in output
    assert ALICE not in output and "\x1b" not in output and "\n  PASS  forged" not in output
    assert ", 1 failed," in output


async def test_a_protected_server_and_no_token_is_not_a_pass(server):
    status, output, errors = await server.cli("probe", server.url, "--json")

    assert (status, json.loads(output)["counts"]["fail"]) == (2, 0)
    for said in errors, json.loads(output)["error"]:
        assert "not a pass" in said and "--token-env" in said


async def test_a_closed_port_exits_2(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        status, output, errors = await server.cli("probe", f"http://127.0.0.1:{unused.getsockname()[1]}", "--json")

    assert status == 2
    assert "connection refused" in errors and "connection refused" in json.loads(output)["error"]


async def test_a_token_given_in_place_of_a_name_is_refused_and_not_printed(server):
    status, output, errors = await server.cli("probe", server.url, "--token-env", ALICE)

    assert (status, output) == (2, "")
    assert "has no value" in errors and ALICE not in errors


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"url": "agents.example"}, "must start with http"),
        ({"groups": ["typo"]}, "no group 'typo'"),
        ({"binding": "GRPC"}, "JSONRPC or HTTP"),
        ({"second_token": ALICE}, "same as the first"),
        ({"token": "a\r\nb"}, "cannot carry"),
        ({"webhook": "127.0.0.1"}, "Cannot listen"),
    ],
)
async def test_a_wrong_option_is_named(server, options, problem):
    options = dict(options)
    with pytest.raises(ClientError, match=problem):
        await run(options.pop("url", server.url), *options.pop("groups", []), **options)
