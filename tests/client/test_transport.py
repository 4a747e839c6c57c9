import asyncio
import base64

import pytest
from aiohttp import web

from dsh_a2a.client import ApiKey, Bearer, Client, ClientError, Connections, OAuthClient, Refused, Transport
from dsh_a2a.net.egress import Policy
from dsh_a2a.protocol.errors import Fault
from tests.support.remote import CARD_PATH, MockRemote

TOKEN = "a-token-0123456789abcdef"


async def ask(url, **options):
    async with await Client.connect(url, **options) as client:
        return (await client.send("hi").finish()).text


def redirect(status, location):
    async def page(request):
        return web.Response(status=status, headers={"Location": location})

    return page


def tokens_seen(remote):
    return [each for each in remote.seen if TOKEN in str(list(each.headers.values()))]


@pytest.mark.parametrize("credential", [Bearer(TOKEN), ApiKey("X-API-Key", TOKEN)])
@pytest.mark.parametrize("route", ["card", "card redirect", "call redirect"])
async def test_a_credential_follows_only_to_an_origin_that_was_allowed(credential, route):
    async with MockRemote() as first, MockRemote() as second:
        if route == "card":
            first.card = {"supportedInterfaces": second.full_card()["supportedInterfaces"]}
        elif route == "card redirect":
            first.pages[CARD_PATH] = redirect(302, second.url + CARD_PATH)
        else:
            first.pages["/rpc"] = redirect(307, second.url + "/rpc")

        with pytest.raises(ClientError, match="allowOrigins"):
            await ask(first.url, credential=credential)
        assert tokens_seen(first) and not second.seen

        # This policy lets the second mock stand for a public host.
        connections = Connections(Policy([f"127.0.0.1:{second.port}"], public=False))
        assert await ask(first.url, credential=credential, connections=connections) == "echo: hi"
        second.require = {"Never": "sent"}
        with pytest.raises(Refused, match="credential was not sent"):
            await ask(first.url, credential=credential, connections=connections)
        await connections.close()
        assert second.sends and not tokens_seen(second)

        second.require = {}
        assert await ask(first.url, credential=credential, allow_origins=[second.url]) == "echo: hi"
        assert tokens_seen(second)


async def test_a_wrong_or_unsendable_token_is_an_error_that_does_not_hold_it():
    async with MockRemote(require={"Authorization": "Bearer right"}) as remote:
        with pytest.raises(Refused) as refusal:
            await ask(remote.url, credential=Bearer(TOKEN))
        assert refusal.value.fault is Fault.UNAUTHENTICATED and len(remote.sends) == 1
        with pytest.raises(ClientError, match="HTTP cannot carry") as failure:
            await ask(remote.url, credential=Bearer(f"{TOKEN}\r\nX: y"))
        assert TOKEN not in str(failure.value)


async def test_redirects_end():
    async with MockRemote() as remote:
        remote.pages["/card.json"] = redirect(301, "/card.json")
        with pytest.raises(ClientError, match="too many redirects"):
            await ask(remote.url + "/card.json")


@pytest.mark.parametrize("takes_basic", [True, False])
async def test_oauth_tokens_are_shared_and_renewed(takes_basic):
    issued = []

    async def token_endpoint(request):
        form = await request.post()
        assert (form["grant_type"], form["scope"]) == ("client_credentials", "read write")
        basic = request.headers.get("Authorization") == "Basic " + base64.b64encode(b"me:s%3Acret").decode()
        if not (basic if takes_basic else form.get("client_secret") == "s:cret"):
            return web.json_response({"error": "invalid_client"}, status=401)
        issued.append(f"token-{len(issued)}")
        return web.json_response({"access_token": issued[-1], "token_type": "Bearer", "expires_in": "3600"})

    async with MockRemote(require={"Authorization": "Bearer token-0"}) as remote, MockRemote() as issuer:
        issuer.pages["/token"] = token_endpoint
        oauth = OAuthClient(issuer.url + "/token", "me", "s:cret", ["read", "write"])
        assert await asyncio.gather(*(ask(remote.url, credential=oauth) for _ in range(3))) == ["echo: hi"] * 3
        assert len(issued) == 1
        remote.require = {"Authorization": "Bearer token-1"}
        assert await ask(remote.url, credential=oauth) == "echo: hi"
        assert len(issued) == 2 and len(remote.tasks) == 4
        with pytest.raises(ClientError, match="invalid_client"):
            await ask(remote.url, credential=OAuthClient(issuer.url + "/token", "me", "wrong", ["read", "write"]))


async def test_an_issuer_is_told_the_audience_and_its_reasons_are_kept():
    async def token_endpoint(request):
        form = await request.post()
        if "Authorization" in request.headers:
            return web.json_response({"error": "access_denied", "error_description": "Unauthorized"}, status=401)
        if form["client_secret"] != TOKEN:
            return web.json_response(
                {"error": "invalid_client", "error_description": f"Bad: {form['client_secret']}"}, status=401
            )
        if form.get("audience") != "https://agents.test/":
            return web.json_response(
                {"error": "access_denied", "error_description": "No audience was provided"}, status=403
            )
        return web.json_response({"access_token": "granted", "expires_in": 86400})

    async with MockRemote(require={"Authorization": "Bearer granted"}) as remote, MockRemote() as issuer:
        issuer.pages["/token"] = token_endpoint

        def asking(secret, **options):
            return ask(remote.url, credential=OAuthClient(issuer.url + "/token", "me", secret, **options))

        assert await asking(TOKEN, audience="https://agents.test/") == "echo: hi"
        with pytest.raises(ClientError, match=r"access_denied: Unauthorized.*access_denied: No audience was provided"):
            await asking(TOKEN)
        with pytest.raises(ClientError, match=r"invalid_client: Bad: \*\*\*$"):
            await asking("a-wrong-secret" * 100)  # longer than what is quoted of a reply
        assert len(issuer.seen) == 6, "a refusal is not repeated for each place where a card may be"


async def test_the_reason_in_a_remotes_challenge_is_kept():
    async def expired(request):
        challenge = 'Bearer realm="a", error="invalid_token", error_description="The audience is wrong"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    async with MockRemote() as remote:
        remote.pages["/rpc"] = expired
        with pytest.raises(Refused, match="UNAUTHENTICATED: invalid_token: The audience is wrong"):
            await ask(remote.url, credential=Bearer(TOKEN))


@pytest.mark.parametrize("in_challenge", [False, True])
async def test_a_refusal_that_quotes_the_access_token_does_not_pass_it_on(in_challenge):
    async def grant(request):
        return web.json_response({"access_token": "granted-" + "0" * 2000})

    async def expired(request):
        reason = f"Expired: {request.headers['Authorization'].split()[1]}, sorry"
        if in_challenge:
            challenge = f'Bearer error="invalid_token", error_description="{reason}"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        return web.json_response({"error": "invalid_token", "error_description": reason}, status=401)

    async with MockRemote() as remote:
        remote.pages |= {"/token": grant, "/rpc": expired}
        with pytest.raises(Refused, match=r"Expired: \*\*\*, sorry$"):
            await ask(remote.url, credential=OAuthClient(remote.url + "/token", "me", TOKEN))


@pytest.fixture
async def proxy(monkeypatch):
    """A mock answers for whatever host is asked for, which is all that a proxy for plain HTTP does."""
    async with MockRemote() as mock:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, mock.url.replace("//", "//me:proxy-password@"))
        monkeypatch.setenv("no_proxy", "")
        yield mock


async def test_the_proxy_carries_configured_origins_and_none_that_the_remote_names(proxy):
    proxy.card = {"supportedInterfaces": [{"url": "http://agent.invalid/rpc", "protocolBinding": "JSONRPC"}]}
    connections = Connections(Policy([], public=False))  # refuses any name without looking it up
    async with await Client.connect("http://agent.invalid", connections=connections) as client:
        assert (await client.send("hi").finish()).text == "echo: hi"
        with pytest.raises(ClientError, match="allowOrigins"):
            await anext(client.download("http://files.invalid/a"))
    await connections.close()
    assert {(each.headers["Host"], "Proxy-Authorization" in each.headers) for each in proxy.seen} == {
        ("agent.invalid", True)
    }


async def test_a_proxy_that_fails_is_named_as_the_cause_without_its_password(proxy, monkeypatch):
    with pytest.raises(ClientError, match=r"the proxy answers HTTP 4\d\d. Check HTTPS_PROXY") as refused:
        await ask("https://agent.invalid", credential=Bearer(TOKEN))
    await proxy.stop()
    with pytest.raises(ClientError, match="the proxy is down") as down:
        await ask("https://agent.invalid")
    assert "proxy-password" not in f"{refused.value} {down.value}" and not tokens_seen(proxy)
    monkeypatch.setenv("https_proxy", f"socks5://127.0.0.1:{proxy.port}")
    transport = Transport("https://agent.invalid", Connections())
    with pytest.raises(ClientError, match="HTTPS_PROXY must be"):
        transport.proxy(transport.url)
