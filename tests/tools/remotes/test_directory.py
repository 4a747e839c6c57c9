import asyncio

import pytest
from aiohttp import web

from dsh_a2a.client import ClientError
from dsh_a2a.config.settings import RemoteSettings
from dsh_a2a.protocol.signing import generate_key, public_key, sign_card
from dsh_a2a.tools.remotes.directory import Directory
from dsh_a2a.tools.remotes.remote import MAX_SKILLS
from tests.support.remote import CARD_PATH, MockRemote, skill
from tests.support.server import eventually
from tests.tools.remotes.support import TOKEN, Host, words


async def test_an_unreachable_remote_keeps_its_card_across_a_restart(tmp_path):
    async with MockRemote() as remote, Host(tmp_path, r=remote) as host:
        good = await host.toolbox.directory.refresh("r")
        assert [tool.name for tool in good.tools] == ["a2a__r__ask"] and good.last_refresh and not good.last_error
        await remote.stop()
        await host.restart()
        assert list(await host.tools()) == ["a2a__r__ask", "a2a__wait", "a2a__cancel"]
        bad = await host.toolbox.directory.refresh("r")
        assert (bad.card, bad.last_refresh) == (good.card, good.last_refresh) and "refused" in bad.last_error
        async with Directory(host.config) as without_a_server:
            assert without_a_server.statuses()[0].last_error == bad.last_error
        result = await host.context().call("r__ask", prompt="hi")
        assert result.is_error and "connection refused" in result.text
        await remote.start()
        assert words((await host.context().call("r__ask", prompt="hi")).text) == "echo: hi"


async def test_a_remote_that_hangs_holds_up_nothing(tmp_path):
    async def never(request):
        await asyncio.Event().wait()

    async with MockRemote() as slow, MockRemote() as quick:
        slow.pages[CARD_PATH] = never
        async with Host(tmp_path, slow=slow, quick=quick) as host:
            assert not (await host.context().call("quick__ask", prompt="hi")).is_error
            assert [bool(status.last_attempt) for status in host.toolbox.directory.statuses()] == [False, True]


async def test_cards_follow_the_timer_other_processes_and_the_config(tmp_path):
    async def offers(name):
        return name in await host.tools()

    async with (
        MockRemote() as timed,
        MockRemote() as idle,
        Host(tmp_path, timed=(timed, {"refreshMs": 1}), idle=(idle, {"refreshMs": 0})) as host,
    ):
        assert await offers("a2a__timed__ask") and await offers("a2a__idle__ask")
        timed.card = idle.card = {"skills": [skill("new"), skill("other")]}
        await eventually(lambda: offers("a2a__timed__new"))
        assert not await offers("a2a__idle__new")
        async with Directory(host.config) as command:
            await command.refresh("idle")
        await eventually(lambda: offers("a2a__idle__new"))
        host.remotes["timed"]["enabled"] = False
        host.remotes["idle"]["disabledSkills"] = ["new"]
        host.save()
        assert list(await host.tools()) == ["a2a__idle__other", "a2a__wait", "a2a__cancel"]


async def test_a_saved_card_is_not_used_under_other_keys_or_when_damaged(tmp_path):
    key = generate_key()
    async with MockRemote() as remote, Host(tmp_path, r=remote) as host:
        await host.toolbox.directory.refresh("r")
        host.remotes["r"]["pinnedKeys"] = [public_key(key)]
        host.save()
        assert not await host.tools() and "not signed" in host.toolbox.directory.statuses()[0].last_error
        remote.card = sign_card(remote.full_card(), key)
        assert (await host.toolbox.directory.refresh("r")).tools
        next((host.config.home.cache / "remotes").iterdir()).write_bytes(b'{"source\xff')
        await host.restart()
        assert await host.tools()


async def test_a_preview_uses_its_token_shows_extended_skills_and_saves_nothing(tmp_path):
    async def extended(request):
        if request.headers["Authorization"] != f"Bearer {TOKEN}":
            return web.Response(status=401)
        return web.json_response({"result": remote.full_card() | {"skills": [skill("secret")]}})

    async with MockRemote(card={"capabilities": {"extendedAgentCard": True}}) as remote, Host(tmp_path) as host:
        remote.pages["/rpc"] = extended
        preview, settings = host.toolbox.directory.preview, RemoteSettings(remote.url)
        assert [tool.skill for tool in (await preview(settings)).tools] == ["ask"]
        assert [tool.name for tool in (await preview(settings, TOKEN, "new")).tools] == ["a2a__new__secret"]
        named = await preview(RemoteSettings(remote.url, token_env="REMOTE_TOKEN"))
        assert [tool.skill for tool in named.tools] == ["secret"]
        assert "UNAUTHENTICATED" in (await preview(settings, "wrong")).last_error
        with pytest.raises(ClientError, match="HTTP 404"):
            await preview(RemoteSettings(remote.url + "/missing.json"))
        with pytest.raises(ClientError, match="UNSET_NAME has no value"):
            await preview(RemoteSettings(remote.url, token_env="UNSET_NAME"))
        assert not host.config.home.cache.exists()


async def test_skills_past_the_limit_are_reported_and_move_up_as_others_are_disabled(tmp_path, caplog):
    card = {"skills": [skill(f"s{number}") for number in range(500)]}
    async with MockRemote(card=card) as remote, Host(tmp_path, r=(remote, {"disabledSkills": ["s0"]})) as host:
        status = await host.toolbox.directory.refresh("r")
    assert [tool.skill for tool in status.tools] == [f"s{number + 1}" for number in range(MAX_SKILLS)]
    assert {record.left_out for record in caplog.records if "disabledSkills" in record.message} == {499 - MAX_SKILLS}
