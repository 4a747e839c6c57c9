"""The commands that repositories, services and MCP servers share."""

import json

import pytest

from dsh_a2a.config.entry_kinds import KINDS
from tests.admin.support import run, succeed
from tests.support.package_index import PASSWORD, PackageIndex
from tests.support.server import Server

CONFIG = {"agents": {"default": {"executor": "echo"}, "other": {"executor": "echo"}}}
SECRET = "Zq7Xw9Kp3Lm5Rt8Vb2Nc4Hd6"


@pytest.fixture(params=["up", "down"])
def place(request, server, tmp_path):
    return server if request.param == "up" else Server(tmp_path, CONFIG)


def stored(place):
    return (place.home / ".credentials.yaml").read_text()


@pytest.mark.parametrize("kind", [kind.command for kind in KINDS])
async def test_an_entry_from_start_to_end(place, kind):
    async def listed():
        return (await run(place, kind, "list", "--json")).json["entries"]

    add = (kind, "add", "x", "https://old.test/a", "--no-test", "--agent", "default", "--token-stdin")
    said = await succeed(place, *add, stdin=SECRET.encode())
    [entry] = await listed()
    assert (entry["agents"], list(entry["credentials"].values())) == (["default"], [True])
    assert SECRET in stored(place)
    assert SECRET not in said + json.dumps(entry) + (place.home / "config.yaml").read_text()
    assert "exists already" in (await run(place, *add, stdin=b"other")).err
    assert "Unknown key" in (await run(place, kind, "edit", "x", "--set", "anonymous=false")).err

    assert "keeps its credential" in await succeed(place, kind, "edit", "x", "--url", "https://old.test/b")
    assert "token was dropped" in await succeed(place, kind, "edit", "x", "--url", "https://new.test/b")
    assert (await listed())[0]["credentials"] == {} and SECRET not in stored(place)

    await succeed(place, kind, "edit", "x", "--token-stdin", "--agent", "other", "--revoke", "default", stdin=b"second")
    assert (await succeed(place, kind, "list")).splitlines()[1].split()[:2] == ["x", "other"]
    assert "taken from the agent other" in await succeed(place, kind, "remove", "x")
    assert await listed() == [] and "second" not in stored(place)
    assert f"dsh-a2a {kind} list" in (await run(place, kind, "test", "x")).err


async def test_a_command_gets_a_named_credential(tmp_path):
    place = Server(tmp_path, CONFIG)
    sets = ("--set", "command=[false]")
    assert "--credential-stdin" in (await run(place, "mcp-server", "add", "n", *sets, "--token-stdin")).err
    said = await succeed(place, "mcp-server", "add", "n", *sets, "--credential-stdin", "NOTES_TOKEN", stdin=b"a-value")
    assert "The test failed" in said and "a-value" in stored(place)
    refused = await run(place, "mcp-server", "edit", "n", "--credential-stdin", "A2A_PEER_BOB", stdin=b"taken-over")
    assert refused.status == 1 and "taken-over" not in stored(place)
    await succeed(place, "mcp-server", "remove", "n")
    assert "a-value" not in stored(place)


async def test_a_services_test_names_the_fault_and_its_fix(tmp_path):
    place = Server(tmp_path, CONFIG)
    async with PackageIndex(tmp_path / "index") as index:
        index.add("greeting", "")
        add = ("service", "add", "pypi", f"{index.url}/simple/", "--set", "username=bot", "--token-stdin")
        assert "HTTP 403" in await succeed(place, *add, stdin=b"wrong-password")
        await succeed(place, "service", "edit", "pypi", "--token-stdin", stdin=PASSWORD.encode())
        tested = await run(place, "service", "test", "pypi")
        assert tested.status == 1 and f"Set url to {index.url}/ and use http://pypi.a2a/simple/" in tested.out
        await succeed(place, "service", "edit", "pypi", "--url", index.url)
        assert "The test passed" in await succeed(place, "service", "test", "pypi")
    checks = json.loads((await run(place, "doctor", "--json")).out)["checks"]
    [found] = [each for each in checks if each["check"] == "service"]
    assert found["result"] == "fail" and "pypi: Cannot connect" in found["detail"]
