import json
import re

import pytest
from yarl import URL

from dsh_a2a.admin import auth, operations
from dsh_a2a.admin.auth import CODE_MS, SignInCodes
from tests.admin.support import BEARER, Denied
from tests.support.server import ADMIN_TOKEN, eventually, token_of

CONFIG = {"agents": {"default": {"executor": "echo"}}}
GUARDED = [
    ("GET", "/metrics"),
    ("DELETE", "/api/session"),
    *((route.method, re.sub("{.*}", "default", route.path)) for route in operations.declared()),
]


async def status(api, headers, method="GET", path="/api/status", **options):
    async with api.request(method, path, headers, **options) as response:
        return response.status


async def sign_in(api, code=None):
    code = code or (await api.post("codes"))["code"]
    async with api.request("POST", "/api/session", {}, json={"code": code}) as response:
        assert "Set-Cookie" not in response.headers
        return response.status, await response.json()


@pytest.mark.parametrize(
    "authorization",
    [None, "Bearer", "Bearer é", f"Bearer {token_of('alice')}", f"Bearer {ADMIN_TOKEN[:-1]}", f"Basic {ADMIN_TOKEN}"],
)
async def test_every_route_needs_the_token(api, authorization):
    headers = {"Authorization": authorization} if authorization else {}
    for method, path in [*GUARDED, ("GET", "/api/unknown"), ("PUT", "/")]:
        assert await status(api, headers, method, path) == 401, path


async def test_the_token_counts_only_in_its_header(api):
    assert await status(api, BEARER) == 200
    assert await status(api, {"Cookie": f"token={ADMIN_TOKEN}"}, params={"access_token": ADMIN_TOKEN}) == 401


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "panel.example"},
        {"Host": "127.0.0.1.example:9901"},
        {"Host": "localhost.example"},
        {"Host": "localhost@panel.example"},
        {"Origin": "https://panel.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
    ],
    ids=str,
)
async def test_a_foreign_source_is_refused_even_with_the_token(api, header):
    for method, path in [*GUARDED, ("GET", "/"), ("POST", "/api/session"), ("GET", "/api/proof")]:
        assert await status(api, BEARER | header, method, path) == 403, path


@pytest.mark.parametrize("host", ["localhost:1234", "127.0.0.1", "[::1]:9901"])
async def test_its_own_page_is_let_in_through_a_tunnel(api, host):
    assert (
        await status(api, BEARER | {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}) == 200
    )


async def test_a_link_from_elsewhere_opens_only_the_page(api):
    followed = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert await status(api, followed, path="/") == 200
    assert await status(api, BEARER | followed) == 403


async def test_the_page_forbids_inline_script_and_framing(api):
    async with api.request("GET", "/", {}) as response:
        policy = response.headers["Content-Security-Policy"]
        assert response.content_type == "text/html" and response.headers["X-Content-Type-Options"] == "nosniff"
    assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("path", ["/../auth.py", "/%2e%2e/auth.py", "/..%2fauth.py", "/index.html%00"])
async def test_no_other_file_is_served(server, path):
    async with server.http.get(URL(server.addresses["adminUrl"] + path, encoded=True)) as response:
        assert response.status == 404


async def test_a_body_is_bounded_json(api):
    as_json = BEARER | {"Content-Type": "application/json"}
    assert await status(api, BEARER, "POST", "/api/peers", data='{"name": "form"}') == 415
    assert await status(api, as_json, "POST", "/api/peers", data=" " * (1 << 20) + "{}") == 413
    for body in ("{", "[]", '{"name": 1}', '{"name": "x", "extra": 1}', "[" * 5000, b"\xff"):
        assert await status(api, as_json, "POST", "/api/peers", data=body) == 400, body


async def test_nothing_of_it_is_on_the_public_listener(server):
    for method, path in [*GUARDED, ("GET", "/"), ("GET", "/index.html"), ("GET", "/api/proof")]:
        for prefix in ("", "/a2a"):
            async with server.http.request(method, server.url + prefix + path, headers=BEARER) as response:
                assert response.status in (401, 404, 405), (prefix, path)
    async with server.http.post(server.peer().url, headers=BEARER, json={}) as response:
        assert response.status == 401


async def test_a_code_gives_one_session_and_no_more(api):
    link = await api.post("codes")
    assert ADMIN_TOKEN not in json.dumps(link) and link["url"].endswith(f"/#code={link['code']}")
    assert await status(api, {"Authorization": f"Bearer {link['code']}"}) == 401
    first, session = await sign_in(api, link["code"])
    assert first == 200 and (await sign_in(api, link["code"]))[0] == (await sign_in(api, "guess"))[0] == 401

    headers = {"Authorization": f"Bearer {session['token']}"}
    assert await status(api, headers) == 200
    assert await status(api, headers, "POST", "/api/codes") == 403
    assert await status(api, {"Authorization": f"Bearer 9{session['token']}"}) == 401
    with pytest.raises(Denied, match="admin token"):
        await api.call("PUT", "credentials/A2A_ADMIN_TOKEN", value="mine-for-good-0123456789")


async def test_signing_out_ends_that_session_alone_and_for_good(server, api):
    ended, other = [{"Authorization": f"Bearer {(await sign_in(api))[1]['token']}"} for _ in range(2)]
    assert await status(api, BEARER, "DELETE", "/api/session") == 400
    auth.end_session(server.home, auth.session(ADMIN_TOKEN, 1000), 0)
    assert await status(api, ended, "DELETE", "/api/session") == 200
    assert [await status(api, each) for each in (ended, other, BEARER)] == [401, 200, 200]
    # All that a restarted server or another replica goes by. The mark of a session that has expired is gone.
    [mark] = (server.home / "signed-out").iterdir()
    assert ended["Authorization"].startswith(f"Bearer {mark.name}.")


def test_codes_and_sessions_expire():
    codes = SignInCodes()
    assert codes.redeem(codes.issue(0), CODE_MS - 1)
    assert not codes.redeem(codes.issue(0), CODE_MS)
    assert not codes.redeem("", 0)
    session = auth.session("token", 1000)
    assert auth.is_session("token", session, 999) and not auth.is_session("token", session, 1000)


async def test_a_new_admin_token_ends_the_old_one_and_its_sessions(server, api):
    session = {"Authorization": f"Bearer {(await sign_in(api))[1]['token']}"}
    try:
        for token in ("another-admin-token-0123456789", ""):
            server.credentials["A2A_ADMIN_TOKEN"] = token
            server.configure()
            assert await status(api, BEARER) == await status(api, session) == 401
            assert await status(api, {"Authorization": f"Bearer {token}"}) == (200 if token else 401)
        assert await status(api, {"Authorization": f"Bearer {auth.session('', 2**50)}"}) == 401
    finally:
        server.credentials["A2A_ADMIN_TOKEN"] = ADMIN_TOKEN
        server.configure()


async def test_refusals_reach_the_audit_log(api):
    await status(api, {})

    async def refusals():
        return (await api.get("audit", action="refused"))["entries"]

    assert "-admin-" in {entry["detail"]["agent"] for entry in await eventually(refusals)}
