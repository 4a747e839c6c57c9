import asyncio

import pytest
from aiohttp import web

from dsh_a2a.client import ClientError
from dsh_a2a.config.names import is_remote_name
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


async def test_an_issuer_gets_the_configured_audience_and_the_operator_gets_its_reason(tmp_path):
    async def refuse(request):
        reason = f"Service not enabled within domain: {(await request.post())['audience']}"
        return web.json_response({"error": "access_denied", "error_description": reason}, status=403)

    async with MockRemote() as remote:
        remote.pages["/token"] = refuse
        oauth = {"tokenUrl": f"{remote.url}/token", "clientId": "us", "clientSecretEnv": "REMOTE_TOKEN"}
        async with Host(tmp_path, r=(remote, {"oauth": oauth | {"audience": "agents"}})) as host:
            status = await host.toolbox.directory.refresh("r")
    assert status.last_error.endswith("HTTP 403: access_denied: Service not enabled within domain: agents")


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
    assert len(status.warnings) == 1 and "s101, s102" in status.warnings[0] and "and 389 more" in status.warnings[0]


async def test_a_mistyped_disabled_skill_and_an_odd_field_are_reported(tmp_path):
    card = {"skills": [skill("delete-all"), skill("ask")], "provider": "Acme"}
    settings = {"disabledSkills": ["delete_all", "ask"]}
    async with MockRemote(card=card) as remote, Host(tmp_path, r=(remote, settings)) as host:
        mistyped, odd = (await host.toolbox.directory.refresh("r")).warnings
        status, output, _ = await host.files.cli("remote", "list")
    assert "names delete_all" in mistyped and "Did you mean delete-all?" in mistyped and "ignored: provider" in odd
    assert status == 0 and mistyped in output and odd in output


async def test_health_follows_calls_across_processes(tmp_path):
    async def error_elsewhere():
        async with Directory(host.config) as command:
            return command.statuses()[0].last_error

    async def broken(request):
        return web.Response(status=500)

    async with (
        MockRemote(require={"Authorization": "Bearer another"}) as remote,
        Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN"})) as host,
    ):
        refresh = host.toolbox.directory.refresh
        assert "a call was refused" in (await refresh("r")).last_error  # a card that anyone may read proves nothing
        assert (await host.context().call("r__ask", prompt="hi")).is_error
        assert "The last call failed. UNAUTHENTICATED" in (await refresh("r")).last_error
        assert "UNAUTHENTICATED" in await error_elsewhere()

        remote.require = {}
        assert not (await refresh("r")).last_error and not await error_elsewhere()
        assert len(remote.sends) == 1

        remote.pages["/rpc"] = broken
        assert (await host.files.cli("send", "r", "hi"))[0] == 2
        assert "HTTP 500" in (await refresh("r")).last_error
        del remote.pages["/rpc"]
        assert not (await host.context().call("r__ask", prompt="hi")).is_error and not await error_elsewhere()


async def test_a_403_is_a_failure_unless_calls_are_served_all_the_same(tmp_path):
    async def forbidden(request):
        return web.Response(status=403)

    async with MockRemote() as remote, Host(tmp_path, r=(remote, {"tokenEnv": "REMOTE_TOKEN"})) as host:

        async def error(*, is_forbidden):
            remote.pages = {"/rpc": forbidden} if is_forbidden else {}
            return (await host.toolbox.directory.refresh("r")).last_error

        assert "a call was refused" in await error(is_forbidden=True)
        assert (await host.context().call("r__ask", prompt="hi")).is_error
        assert not await error(is_forbidden=False)
        assert "a call was refused" in await error(is_forbidden=True)
        remote.pages = {}
        assert not (await host.context().call("r__ask", prompt="hi")).is_error
        assert not await error(is_forbidden=True)


async def test_a_remote_can_be_set_not_to_stream(tmp_path):
    async with MockRemote() as remote, Host(tmp_path, r=(remote, {"streaming": False})) as host:
        assert words((await host.context().call("r__ask", prompt="hi")).text) == "echo: hi"
        assert (await host.files.cli("send", remote.url, "hi", "--no-stream"))[:2] == (0, "echo: hi\n")
    assert [each.method for each in remote.sends] == ["SendMessage"] * 2


async def test_a_remote_may_be_named_in_any_script(tmp_path):
    async with MockRemote() as remote, Host(tmp_path, **{"अनुवाद": remote}) as host:
        options = ("--agent", "default", "--token-stdin")
        assert (await host.files.cli("remote", "add", "翻译", remote.url, *options, stdin=TOKEN.encode()))[0] == 0
        host.config.expire()
        assert host.config.current().settings.remotes["翻译"].token_env == "A2A_OUTBOUND_U7FFBU8BD1"
        assert len(await host.tools()) == 4
        result = await host.context().call("a52a0833__ask", prompt="hi")
    assert "agent 翻译 answered" in result.text and remote.sends[0].headers["Authorization"] == f"Bearer {TOKEN}"


@pytest.mark.parametrize("name", ["", "-a", "翻 译", "翻/译", "a.b", "a\u202eb", "e\u0301", "译" * 65, "🙂"])
def test_a_remotes_name_holds_only_letters_and_digits(name):
    assert not is_remote_name(name)
