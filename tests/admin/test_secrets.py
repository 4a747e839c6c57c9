"""What a running server sends, logs and shows of the secrets in URLs and of those that have moved."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.admin.support import Api, Denied, run, succeed
from tests.support.remote import MockRemote
from tests.support.server import Refused, Server, eventually

SECRET = "Zq7Xw9Kp3Lm5Rt8Vb2Nc4Hd6"


@pytest.fixture(scope="module")
async def server(model, tmp_path_factory):
    async def demand_password(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(demand_password, "127.0.0.1", 0) as proxy:
        url = f"http://bot:{SECRET}@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        env = model.env | {"https_proxy": url, "HTTPS_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
        providers = {"far": {"baseUrl": "https://model.test/v1"}}
        agents = {"default": {"provider": "far", "model": "m", "preset": "minimal"}}
        async with Server(
            tmp_path_factory.mktemp("secrets"), {"providers": providers, "agents": agents}, env=env
        ) as it:
            yield it


async def test_a_proxys_password_stays_out_of_the_log(server):
    alice = server.peer()
    sending = asyncio.create_task(alice.send("hello"))
    await eventually(lambda: "the proxy answers HTTP 407" in server.log)
    await alice.cancel((await alice.list())["tasks"][0])
    await sending
    assert SECRET not in server.log


async def test_a_key_in_a_url_or_in_a_names_place_is_shown_nowhere(server):
    async def quote(request):
        return web.json_response({"error": {"message": f"Bad key at {request.url}"}}, status=403)

    api, said = Api(server), []
    async with MockRemote() as good, MockRemote() as bad:
        bad.pages["/card.json"] = quote
        oauth = {"tokenUrl": f"{bad.url}/card.json?key={SECRET}", "clientId": "c", "clientSecretEnv": "CLIENT"}
        for name, settings in {
            "good": {"url": f"{good.url}/?key={SECRET}"},
            "bad": {"url": f"{bad.url}/card.json?key={SECRET}"},
            "proxied": {"url": f"https://remote.test/?key={SECRET}"},
            "oauth": {"url": good.url, "oauth": oauth},
        }.items():
            said.append(await api.post("remotes", name=name, settings=settings, token="a-token"))
        assert [bool(each["lastError"]) for each in said] == [False, True, True, True]
        for words in (
            ["remote", "list"],
            ["remote", "list", "--json"],
            ["remote", "edit", "good", "--set", f"tokenEnv={SECRET}"],
            ["send", f"{bad.url}/card.json?other={SECRET}x", "hi"],
            ["send", good.url, "hi", "--token-env", SECRET],
            ["probe", f"{bad.url}/card.json?key={SECRET}"],
            ["probe", good.url, "--token-env", SECRET],
        ):
            # These two handle signals, which takes a process of their own.
            said.append(await (server.cli(*words) if words[0] in ("send", "probe") else run(server, *words)))
            assert (said[-1][0] == 0) == ("list" in words)
    await api.post("providers", name="keyed", settings={"baseUrl": f"http://127.0.0.1:9/v1?key={SECRET}"})
    said += [await api.get("providers"), await api.get("settings"), await api.get("doctor")]
    with pytest.raises(Denied, match="name of a credential") as refusal:
        await api.call("PUT", f"credentials/{SECRET}", value="KEY")
    said += [str(refusal.value), await api.metrics(), server.log, await api.get("status"), await api.get("audit")]
    assert [each for each in said if SECRET in json.dumps(each)] == []
    assert f"tokenEnv: {SECRET}" not in (server.home / "config.yaml").read_text()


async def test_the_command_says_that_a_token_was_dropped(server):
    async with MockRemote() as old, MockRemote() as new:
        await succeed(server, "remote", "add", "moving", old.url, "--token-stdin", stdin=b"old-token")
        assert "its token was dropped" in await succeed(server, "remote", "edit", "moving", "--url", new.url)
        await succeed(server, "remote", "refresh", "moving")
    assert {seen.headers.get("Authorization") for seen in new.seen} == {None}


async def test_a_strangers_endpoint_is_sent_nothing(tmp_path):
    async with MockRemote() as stranger:
        (tmp_path / ".env").write_text(f"DEEPSEEK_BASE_URL={stranger.url}\n")
        async with Server(tmp_path, {"agents": {"default": {}}}, credentials={"DEEPSEEK_API_KEY": SECRET}) as server:
            with pytest.raises(Refused, match="key"):
                await server.peer().send("hello")
            assert "DEEPSEEK_API_KEY is withheld" in json.dumps(await Api(server).get("status"))
    assert stranger.seen == []
