"""Cards, their signatures and their keys."""

import base64
import json

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict
from jwt import PyJWK

from dsh_a2a.config.settings import Settings
from dsh_a2a.engine import cards as card_keys
from dsh_a2a.protocol import signing
from dsh_a2a.server.endpoints import endpoint
from dsh_a2a.store.backends.sqlite import Sqlite
from dsh_a2a.store.schema import migrate
from dsh_a2a.store.writer import Store
from tests.support.bindings import connect
from tests.support.server import ADMIN_TOKEN, Server

CARD = "/.well-known/agent-card.json"
JWKS = "/.well-known/jwks.json"


async def get(server, path, http_method="GET", **headers):
    headers = {"A2A-Version": "1.0"} | {name.replace("_", "-"): value for name, value in headers.items()}
    async with server.http.request(http_method, server.url + path, headers=headers) as response:
        return response, json.loads(await response.read() or "null")


def verify(card, key):
    """With the official SDK, whose parser also refuses a field that A2A does not have."""
    create_signature_verifier(lambda key_id, url: PyJWK(key), ["ES256"])(ParseDict(card, AgentCard()))


async def test_the_card_is_the_same_at_every_path_and_can_be_revalidated(server):
    first, card = await get(server, CARD)
    assert (first.headers["Cache-Control"], "Last-Modified" in first.headers) == ("private, max-age=60", True)
    for path in (
        "/.well-known/agent.json",
        "/a2a/agent-card.json",
        "/a2a/default" + CARD,
        "/a2a/default/agent-card.json",
    ):
        response, same = await get(server, path)
        assert (same, response.headers["ETag"]) == (card, first.headers["ETag"])
        response, body = await get(server, path, If_None_Match=f'"other", {first.headers["ETag"]}')
        assert (response.status, body, response.headers["ETag"]) == (304, None, first.headers["ETag"])
    assert (await get(server, "/a2a/echo" + CARD, If_None_Match=first.headers["ETag"]))[0].status == 200
    assert (await get(server, CARD, "HEAD"))[0].headers["ETag"] == first.headers["ETag"]
    for agent in "off", "nobody":
        assert (await get(server, f"/a2a/{agent}{CARD}"))[0].status == 404


async def test_the_card_lists_what_is_served(server):
    _, card = await get(server, "/a2a/quiet" + CARD)
    assert card["supportedInterfaces"] == [
        {"url": f"{server.url}/a2a/quiet", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"},
        {"url": f"{server.url}/a2a/quiet", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"},
        {"url": server.addresses["grpc"], "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": "quiet"},
        {"url": f"{server.url}/a2a/quiet", "protocolBinding": "JSONRPC", "protocolVersion": "0.3"},
        {"url": f"{server.url}/a2a/quiet", "protocolBinding": "HTTP+JSON", "protocolVersion": "0.3"},
    ]
    assert card["capabilities"]["pushNotifications"] is False
    assert card["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
    assert card["securityRequirements"] == [{"schemes": {"bearer": {"list": []}}}]
    assert "securityRequirements" not in (await get(server, "/a2a/open" + CARD))[1]
    assert (await get(server, "/a2a/extended" + CARD))[1]["capabilities"]["extensions"] == [
        {"uri": "urn:test:optional", "params": {"level": 2}},
        {"uri": "urn:test:needed", "required": True},
    ]
    assert "hidden" not in json.dumps((await get(server, CARD))[1])


async def test_a_large_card_is_served_to_a_caller_with_no_token(server):
    response, card = await get(server, "/a2a/versatile" + CARD)
    assert (response.status, len(card["skills"])) == (200, 15)


async def test_a_private_card_is_for_trusted_peers_alone(server):
    path = "/a2a/private" + CARD
    response, card = await get(server, path, **server.peer("alice").headers)
    assert (card["name"], response.headers["Cache-Control"]) == ("private", "private, max-age=60")
    assert (await get(server, path, If_None_Match=response.headers["ETag"]))[0].status == 401
    assert (await get(server, path, **server.peer("bob").headers))[0].status == 403


@pytest.mark.parametrize("agent", ["default", "extended", "open"])
async def test_the_official_sdk_verifies_a_card_and_notices_a_change(server, agent):
    _, card = await get(server, f"/a2a/{agent}{CARD}")
    header = json.loads(base64.urlsafe_b64decode(card["signatures"][0]["protected"] + "=="))
    [key] = (await get(server, header["jku"].removeprefix(server.url)))[1]["keys"]
    assert (await get(server, JWKS))[1] == {"keys": [key]}
    assert (key["kid"], "d" in key) == (header["kid"], False)
    verify(card, key)
    assert signing.verify_card(card, [key])["name"] == card["name"]
    card["supportedInterfaces"][0]["url"] += "x"
    with pytest.raises(InvalidSignaturesError):
        verify(card, key)


@pytest.mark.parametrize(
    ("scheme", "headers"),
    [
        ("https", [("X-Forwarded-Proto", "https, http")]),
        ("https", [("X-Forwarded-Proto", ", HTTPS ,http")]),
        ("https", [("X-Forwarded-Proto", "https"), ("X-Forwarded-Proto", "http")]),
        ("https", [("Forwarded", 'for="[2001:db8::1]:80";Proto="HTTPS", for=192.0.2.1;proto=http')]),
        ("https", [("Forwarded", "for=192.0.2.1"), ("Forwarded", "proto=https")]),
        ("https", [("Forwarded", "proto=https"), ("X-Forwarded-Proto", "http")]),
        ("http", [("X-Forwarded-Proto", "http, https")]),
        ("http", [("X-Forwarded-Proto", ""), ("Forwarded", 'for="x;proto=https"')]),
        ("http", [("Forwarded", "proto=http, proto=https")]),
    ],
)
async def test_a_card_has_the_scheme_that_the_first_proxy_was_called_with(server, scheme, headers):
    async with server.http.get(server.url + CARD, headers=headers) as response:
        assert (await response.json())["supportedInterfaces"][0]["url"].startswith(f"{scheme}://")


async def test_a_card_whose_host_the_caller_chose_is_not_signed(server):
    _, card = await get(server, CARD, Host="elsewhere.test", X_Forwarded_Proto="https")
    assert card["supportedInterfaces"][0]["url"] == "https://elsewhere.test/a2a/default"
    assert "signatures" not in card
    for host in "a/b", "x@elsewhere.test", "[::1%elsewhere.test]", "[:::]", "localhost:99999":
        _, card = await get(server, CARD, Host=host)
        assert card["supportedInterfaces"][0]["url"].startswith("http://127.0.0.1:"), host


@pytest.mark.parametrize(
    ("public_url", "base_path", "expected"),
    [
        ("https://x.test", "/a2a", "https://x.test/a2a/a"),
        ("https://x.test/teams/x/", "/a2a", "https://x.test/teams/x/a2a/a"),
        ("https://x.test/teams/x/a2a/", "/a2a", "https://x.test/teams/x/a2a/a"),
        ("https://a2a", "/a2a", "https://a2a/a2a/a"),
        ("https://x.test/", "/", "https://x.test/a"),
    ],
)
def test_public_url_is_understood_with_or_without_the_base_path(public_url, base_path, expected):
    assert endpoint(Settings(public_url=public_url, base_path=base_path), "a", "ignored", is_secure=False) == expected


async def test_the_key_outlasts_a_restart_and_overlaps_its_successor(tmp_path):
    async def rotate(**body):
        url, headers = server.addresses["adminUrl"] + "/api/keys/rotate", {"Authorization": f"Bearer {ADMIN_TOKEN}"}
        async with server.http.post(url, json=body, headers=headers) as response:
            return (await response.json())["keyId"]

    config = {"publicUrl": "https://agents.test/teams/x", "agents": {"only": {"executor": "echo"}}}
    async with Server(tmp_path, config) as server:
        first, card = await get(server, CARD, Host="elsewhere.test")
        assert [face["url"] for face in card["supportedInterfaces"]] == ["https://agents.test/teams/x/a2a/only"] * 4
        # A cache that ignores `Vary` must hold only the card that every client can read.
        assert first.headers["Cache-Control"] == "private, max-age=60"
        for_all, _ = await get(server, CARD, A2A_Version="")
        assert (for_all.headers["Cache-Control"], for_all.headers["Vary"]) == ("public, max-age=60", "A2A-Version")
        assert for_all.headers["ETag"] != first.headers["ETag"]
        [old] = (await get(server, JWKS))[1]["keys"]
        verify(card, old)

        await server.restart(kill=True)
        assert (await get(server, CARD, If_None_Match=first.headers["ETag"]))[0].status == 304

        new_id = await rotate()
        new, kept = (await get(server, JWKS))[1]["keys"]
        assert (new["kid"], kept) == (new_id, old)
        _, card = await get(server, CARD, If_None_Match=first.headers["ETag"])
        verify(card, new)
        verify(card, old)

        newest_id = await rotate(revoke=True)
        assert [key["kid"] for key in (await get(server, JWKS))[1]["keys"]] == [newest_id]
        with pytest.raises(InvalidSignaturesError):
            verify((await get(server, CARD))[1], old)

        server.configure(server.config | {"signCards": False, "basePath": "/"})
        assert "signatures" not in (await get(server, "/only/agent-card.json"))[1]
        assert (await get(server, JWKS))[0].status == 404
        server.config["basePath"] = ""  # for the peer's URL
        assert (await connect(server, "rest", agent="only").list())["totalSize"] == 0


async def test_replicas_agree_on_the_keys_and_old_ones_expire(tmp_path, monkeypatch):
    store = Store(Sqlite(tmp_path / "store"))
    try:
        await migrate(store.database)
        one, other = card_keys.Keys(store), card_keys.Keys(store)
        assert await one.public() == await other.public()
        rotated = [await one.rotate() for _ in range(5)]
        assert [key.id for key in await other.in_use()] == rotated[:0:-1]
        later = card_keys.now_ms() + card_keys.OVERLAP_MS
        monkeypatch.setattr(card_keys, "now_ms", lambda: later)
        assert [key.id for key in await other.in_use()] == rotated[-1:]
    finally:
        await store.close()
