import pytest
from aiohttp import web

from dsh_a2a.client import CardError, Client, ClientError
from dsh_a2a.protocol.signing import generate_key, public_key, sign_card
from tests.support.remote import MockRemote


def interface(url, binding="JSONRPC", version="1.0"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


async def connect(url, **options):
    async with await Client.connect(url, **options) as client:
        return client


@pytest.mark.parametrize(
    ("given", "served"),
    [
        ("", "/.well-known/agent-card.json"),
        ("/teams/x", "/teams/x/.well-known/agent-card.json"),
        ("/teams/x/", "/teams/x/.well-known/agent-card.json"),
        ("/cards/one.json?v=2", "/cards/one.json"),
        ("/", "/.well-known/agent.json"),
        ("/v1/card", "/v1/card"),
        ("/engines/1/a2a", "/engines/1/a2a/v1/card"),
        ("/a2a/one", "/a2a/one/agent-card.json"),
        ("/rpc", "/.well-known/agent-card.json"),
    ],
)
async def test_the_card_is_found(given, served):
    async with MockRemote(card_path=served) as remote, await Client.connect(remote.url + given) as client:
        assert (await client.send("hi").finish()).text == "echo: hi"


async def test_a_failure_lists_what_was_tried_and_a_typo_does_not_reach_the_default_agent():
    async def home_page(request):
        return web.Response(text="<html>")

    async with MockRemote() as remote:
        remote.pages["/typo"] = home_page
        with pytest.raises(CardError) as failure:
            await connect(remote.url + "/typo?key=secret")
    assert list(failure.value.tried) == [remote.url + each.path for each in remote.seen] and len(remote.seen) == 7
    for words in ("/typo/.well-known/agent-card.json: HTTP 404", "not an agent card", "another agent's"):
        assert words in str(failure.value)
    assert "secret" not in str(failure.value)
    with pytest.raises(CardError, match="connection refused") as failure:
        await connect(remote.url)
    assert len(failure.value.tried) == 1


@pytest.mark.parametrize("url", ["", "127.0.0.1:9", "file:///etc/passwd", "http://", "http://me:secret@127.0.0.1:9"])
async def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(ClientError, match="must start with") as failure:
        await connect(url)
    assert "secret" not in str(failure.value)


async def test_the_endpoint_is_the_first_usable_one_of_the_newest_version():
    async with MockRemote() as remote:
        grpc, old = interface("127.0.0.1:1", "GRPC"), interface("/old", version="0.3")
        remote.card = {"supportedInterfaces": [grpc, old, interface("/rest", "HTTP+JSON", "1.0.1"), interface("/rpc")]}
        assert (await connect(remote.url)).binding.url.path == "/rest"
        assert (await connect(remote.url, binding="JSONRPC")).binding.url.path == "/rpc"
        remote.card = {"supportedInterfaces": [grpc], "url": f"{remote.url}/old"}
        assert (await connect(remote.url)).binding.version == "0.3"
        remote.card = {"supportedInterfaces": [grpc, interface("/next", version="2.0")]}
        with pytest.raises(CardError, match=r"offers: GRPC 1\.0, JSONRPC 2\.0"):
            await connect(remote.url)
        remote.card = {"supportedInterfaces": [interface(f"http://0.0.0.0:{remote.port}/rpc")]}
        assert str((await connect(remote.url)).binding.url) == f"{remote.url}/rpc"


async def test_with_pinned_keys_only_what_they_signed_is_used():
    key = generate_key()
    pinned = [public_key(key)]
    async with MockRemote() as remote:
        with pytest.raises(CardError, match="not signed"):
            await connect(remote.url, pinned_keys=pinned)
        signed = sign_card(remote.full_card(), key)
        remote.card = signed | {"supported_interfaces": [interface("/elsewhere")], "url": "/elsewhere"}
        card = (await connect(remote.url, pinned_keys=pinned)).card
        assert [each.url for each in card.supported_interfaces] == [f"{remote.url}/rpc"]
        remote.card = signed | {"description": "Changed."}
        with pytest.raises(CardError, match="No pinned key"):
            await connect(remote.url, pinned_keys=pinned)


@pytest.mark.parametrize(
    ("odd", "ignored"),
    [
        ({"capabilities": ["lookup"]}, ["capabilities"]),
        ({"securitySchemes": [{"type": "http"}]}, ["securitySchemes"]),
        ({"capabilities": {"streaming": True, "extensions": {}}}, ["capabilities.extensions"]),
        ({"skills": ["ask", {"id": "ask", "tags": "a,b"}], "version": 2}, ["version", "skills[0]", "skills[1].tags"]),
        (
            {"provider": "Acme", "signatures": [{"protected": 1}]},
            ["provider", "signatures[0].protected", "signatures[0]"],
        ),
        ({"supportedInterfaces": [interface("/x") | {"tenant": 1}, interface("/rpc")]}, ["supportedInterfaces[0]"]),
    ],
)
async def test_an_odd_field_is_ignored_and_reported(odd, ignored):
    async with MockRemote(card=odd) as remote, await Client.connect(remote.url) as client:
        assert (await client.send("hi").finish()).text == "echo: hi"
    assert client.ignored_fields == ignored and [skill.id for skill in client.card.skills] == ["ask"]
    assert client.binding.url.path == "/rpc"


async def test_an_odd_field_is_still_covered_by_the_signature():
    key = generate_key()
    async with MockRemote() as remote:
        remote.card = signed = sign_card(remote.full_card() | {"provider": "Acme"}, key)
        assert (await connect(remote.url, pinned_keys=[public_key(key)])).ignored_fields == ["provider"]
        for change in ({"provider": "Other"}, {"securitySchemes": ["x"]}, {"capabilities": ["lookup"]}):
            remote.card = signed | change
            with pytest.raises(CardError, match="No pinned key"):
                await connect(remote.url, pinned_keys=[public_key(key)])


@pytest.mark.parametrize("spelling", ["HTTP+JSON", "REST", "rest"])
@pytest.mark.parametrize("suffix", ["", "/v1"])
async def test_a_card_may_offer_only_the_old_http_binding(spelling, suffix):
    async def send(request):
        assert (await request.json())["message"]["content"] == [{"text": "hi"}]
        return web.json_response({"message": {"role": "ROLE_AGENT", "content": [{"text": "42"}]}})

    async with MockRemote(card_path="/a2a/v1/card", streaming=False) as remote:
        remote.card = {"supportedInterfaces": None, "url": f"{remote.url}/a2a{suffix}", "preferredTransport": spelling}
        remote.pages["/a2a/v1/message:send"] = send
        async with await Client.connect(f"{remote.url}/a2a/v1/card") as client:
            assert (await client.send("hi").finish()).text == "42"


async def test_a_client_can_be_told_not_to_stream():
    async with MockRemote() as remote, await Client.connect(remote.url, streaming=False) as client:
        assert (await client.send("hi").finish()).text == "echo: hi"
    assert {each.method for each in remote.seen} == {"", "SendMessage", "GetTask"}
