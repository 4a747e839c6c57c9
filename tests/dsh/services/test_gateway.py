"""What passes between a raw client at a jail's proxy and a service."""

import asyncio
import base64
import gzip
import http.client
import io
import json
import random
import socket
import zlib
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from dsh_a2a import fairness
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.services.gateway import Gateway
from dsh_a2a.dsh.services.links import Links
from dsh_a2a.filters import echoes
from dsh_a2a.sandbox import proxy
from tests.support.server import Server

TOKEN = "Zq7/Xw9+Kp3&Lm5?Rt8>Vb2"
BASIC = aiohttp.encode_basic_auth("bot", TOKEN)


class Rig:
    """`seen` has each request that the service got, with its body. `reply` makes its answers."""

    async def serve(self, request):
        self.seen.append(SimpleNamespace(line=f"{request.method} {request.raw_path}", headers=request.headers))
        self.seen[-1].body = await request.read()
        made = self.reply(request)
        return await made if asyncio.iscoroutine(made) else made

    async def raw(self, data):
        reader, writer = await asyncio.open_connection(*self.address)
        with closing(writer):
            writer.write(data)
            return await reader.read()

    async def ask(self, line, *headers, body=b""):
        lines = [f"{line} HTTP/1.1", "Host: x", *headers, *[f"Content-Length: {len(body)}"] * bool(body), "", ""]
        whole = await self.raw("\r\n".join(lines).encode() + body)
        reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(whole)), method=line.split()[0])
        reply.begin()
        return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read(), whole=whole)


@pytest.fixture
async def rig(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    rig = Rig()
    rig.seen, rig.reply = [], lambda request: web.Response(text="ok")
    async with RawTestServer(rig.serve) as site, aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        rig.url = url = f"http://127.0.0.1:{site.port}"
        services = {
            "api": {"url": f"{url}/team/api/", "username": "bot", "tokenEnv": "KEY"},
            "Files": {"url": f"{url}/team/files", "tokenEnv": "KEY", "write": True},
            "keyed": {"url": f"{url}/keyed/", "tokenEnv": "KEY", "apiKeyHeader": "X-Key"},
            "unset": {"url": url + "/unset", "tokenEnv": "NO_VALUE"},
            "short": {"url": url + "/short", "tokenEnv": "SHORT"},
            "others": {"url": f"{url}/others/"},
        }
        config = {"services": services, "agents": {"default": {"services": list(services)[:-1]}}}
        rig.place = Server(tmp_path, config, credentials={"KEY": TOKEN, "SHORT": "admin"})
        rig.config, listener = Config(Home.locate(rig.place.home)), socket.create_server(("127.0.0.1", 0))
        rig.address = listener.getsockname()
        async with proxy.serve(listener, [], Gateway(rig.config, session, "default", "alice"), "alice"):
            yield rig
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


async def test_the_host_adds_the_credential_and_drops_what_could_redirect_it(rig):
    dropped = "Authorization Cookie X-HTTP-Method-Override X_Method_Override X-Original-URL X-Forwarded-Prefix Range"
    await rig.ask("GET http://api.a2a/@scope%2fname?q=a%20b", *(f"{name}: mine" for name in dropped.split()), "X-A: b")
    await rig.ask("GET http://FILES.a2a/")
    await rig.ask("HEAD http://keyed.a2a//x", "x_key: mine")
    lines = ["GET /team/api/@scope%2fname?q=a%20b", "GET /team/files", "HEAD /keyed//x"]
    assert [each.line for each in rig.seen] == lines
    assert [each.headers.get("Authorization") for each in rig.seen] == [BASIC, f"Bearer {TOKEN}", None]
    assert (rig.seen[2].headers["X-Key"], rig.seen[0].headers["X-A"]) == (TOKEN, "b")
    assert not any("mine" in each.headers.values() for each in rig.seen)


async def test_nothing_else_is_reached(rig):
    paths = "/../x /a/.. /%2e%2E/x /.%2e/x /%252e%252e/x /a%2f..%2f..%2fx /..;a/x /..\\x /a%5c..%5cx /%c0%ae%c0%ae/x"
    paths += " /..%20/x /%ef%bc%8e%ef%bc%8e/x /%u002e%u002e/x /..%00/x /..%3fx /%2525252525252e"
    lines = [f"GET http://api.a2a{path}" for path in paths.split()]
    lines += [f"{method} http://api.a2a/x" for method in ("POST", "PUT", "PATCH", "DELETE")]
    lines += ["GET http://api.a2a/x?%5Fmethod=DELETE", "POST http://api.a2a/x/git-upload-pack", "CONNECT api.a2a:443"]
    lines += ["GET http://others.a2a/", "GET http://api.a2a:81/", f"GET {rig.url}/others/"]
    lines += [f"GET {rig.url}/team/api{path}" for path in (*paths.split(), "2/", "%2fx")] + [f"PUT {rig.url}/team/api/"]
    assert {line: (await rig.ask(line)).status for line in lines} == dict.fromkeys(lines, 403)
    assert (await rig.ask("GET http://api.a2a/", body=b"_method=DELETE")).status == 403
    assert [(await rig.ask(f"{method} http://files.a2a/x")).status for method in ("TRACE", "MOVE")] == [405, 405]
    assert b"shorten its url" in (await rig.ask(f"GET {rig.url}/packages/x")).body
    assert b"has no value" in (await rig.ask("GET http://unset.a2a/")).body
    assert b"at least 8" in (await rig.ask("GET http://short.a2a/")).body
    assert rig.seen == []


async def test_a_writable_service_gets_the_body_also_through_a_tunnel(rig):
    body = random.Random(1).randbytes(300_000)
    assert (await rig.ask("PUT http://files.a2a/a..b/.x", body=body)).body == b"ok"
    inner = b"POST /y HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    assert (await rig.raw(b"CONNECT files.a2a:80 HTTP/1.1\r\nHost: x\r\n\r\n" + inner)).endswith(b"ok")
    got = [(each.line, each.body) for each in rig.seen]
    assert got == [("PUT /team/files/a..b/.x", body), ("POST /team/files/y", b"hi")]


async def test_a_service_is_also_reached_by_its_own_url_and_its_links_then_stay(rig):
    link = f"{rig.url}/team/files/a"
    rig.reply = lambda request: web.json_response([link, TOKEN], headers={"Location": link})
    got = await rig.ask(f"GET {rig.url}/team/api/@a%2fb?c=%20")
    assert (json.loads(got.body), got.headers["Location"]) == ([link, "*" * len(TOKEN)], link)
    assert [(each.line, each.headers["Authorization"]) for each in rig.seen] == [("GET /team/api/@a%2fb?c=%20", BASIC)]


async def test_a_redirect_that_only_adds_the_final_slash_does_not_go_round_in_a_circle(rig):
    moved = {"status": 301, "headers": {"Location": f"{rig.url}/team/files/?a"}}
    rig.reply = lambda request: web.Response(text="ok") if request.path.endswith("/") else web.Response(**moved)
    assert (await rig.ask("GET http://files.a2a/?a")).body == b"ok"
    assert [each.line for each in rig.seen] == ["GET /team/files?a", "GET /team/files/?a"]


async def test_an_archive_that_is_labelled_as_encoded_keeps_its_checksum(rig):
    packed = gzip.compress(b"tar")
    rig.reply = lambda request: web.Response(
        body=packed, content_type=request.query["type"], headers={"Content-Encoding": "gzip"}
    )
    assert (await rig.ask("GET http://api.a2a/a.tar.gz?type=application/x-tar")).body == packed
    assert (await rig.ask("GET http://api.a2a/a.tar.gz?type=text/html")).body == b"tar"
    assert (await rig.ask("GET http://api.a2a/a.gz?type=application/gzip", "Accept-Encoding: gzip")).body == b"tar"


async def test_connections_past_the_limit_wait_their_turn(rig):
    is_full = asyncio.Event()

    async def reply(request):
        if len(rig.seen) == proxy.MAX_CONNECTIONS:
            is_full.set()
        await is_full.wait()
        return web.Response(text="ok")

    rig.reply = reply
    got = await asyncio.gather(*(rig.ask("GET http://api.a2a/") for _ in range(proxy.MAX_CONNECTIONS + 20)))
    assert {each.body for each in got} == {b"ok"}


async def test_a_withdrawn_grant_applies_to_the_next_request(rig):
    rig.place.config["agents"]["default"]["services"] = ["keyed"]
    rig.place.configure()
    rig.config.expire()
    await rig.config.refreshed()
    assert (await rig.ask("GET http://api.a2a/")).status == 403


async def test_a_redirect_is_passed_back_and_never_followed(rig):
    rig.reply = lambda request: web.Response(status=302, headers={"Location": request.query["to"]})
    for location, expected in {
        "b?c=d": "http://api.a2a/a/b?c=d",
        "/team/files/f": "http://files.a2a/f",
        f"{rig.url}/team/api": "http://api.a2a/",
        "/team/api2/": f"{rig.url}/team/api2/",
        "/others/x": f"{rig.url}/others/x",
        "https://cdn.test/f?sig=1": "https://cdn.test/f?sig=1",
        f"https://cdn.test/f?key={quote(TOKEN)}": None,
    }.items():
        assert (await rig.ask(f"GET http://api.a2a/a/?to={quote(location)}")).headers["Location"] == expected
    assert len(rig.seen) == 7


@pytest.mark.parametrize("encoding", ["identity", "gzip", "deflate"])
async def test_an_echoed_credential_does_not_enter_the_jail(rig, encoding):
    echoed = [TOKEN, BASIC.split()[1], quote(TOKEN, safe=""), json.dumps(TOKEN).replace("/", "\\/")]
    # As Go, .NET and others escape it, for JSON and for HTML.
    for escaped, spelling in (("&>", "\\u{:04x}"), ("+&>", "\\u{:04X}"), ("+&", "&#{};"), ("/&", "&#x{:X};")):
        echoed.append("".join(spelling.format(ord(each)) if each in escaped else each for each in TOKEN))
    echoed += [base64.b64encode(f"{pad}{each}".encode()).decode() for pad in ("", "a", "ab") for each in (TOKEN, BASIC)]
    text = f"start {' '.join(echoed)} end".encode()
    packed = {
        "identity": text,
        "gzip": gzip.compress(text[:15]) + gzip.compress(text[15:]),
        "deflate": zlib.compress(text),
    }

    async def reply(request):
        headers = {f"X-Echo-{at}": each for at, each in enumerate(echoed)} | {"Set-Cookie": "session=1", "X-Kept": "1"}
        response = web.StreamResponse(status=401, reason=TOKEN, headers=headers | {"Content-Encoding": encoding})
        await response.prepare(request)
        for start in range(0, len(packed[encoding]), 7):
            await response.write(packed[encoding][start : start + 7])
        return response

    rig.reply = reply
    got = await rig.ask("GET http://api.a2a/")
    assert (got.status, len(got.body), got.body[:7], got.body[-4:]) == (401, len(text), b"start *", b" end")
    assert [name for name in got.headers if name.startswith(("x-", "set-"))] == ["x-kept"]
    assert not [each for each in echoed for part in (each[2:12], each[-14:-4]) if part.encode() in got.whole]


async def test_a_reply_that_cannot_be_searched_or_is_not_whole_is_no_success(rig):
    for options in ({"headers": {"Content-Encoding": "br"}}, {"status": 206}, {"charset": "utf-16"}):
        rig.reply = lambda request, options=options: web.Response(text=TOKEN, **options)
        assert (await rig.ask("GET http://api.a2a/")).status == 502
    rig.reply = lambda request: web.Response(body=gzip.compress(b"x" * 999)[:-5], headers={"Content-Encoding": "gzip"})
    with pytest.raises(http.client.IncompleteRead):
        await rig.ask("GET http://api.a2a/")


async def test_a_download_is_whole_and_is_charged_to_its_peer(rig, monkeypatch):
    body, shares = random.Random(2).randbytes(1 << 20) + bytes(3 << 20), set()
    feed = echoes.Masker.feed
    monkeypatch.setattr(
        echoes.Masker, "feed", lambda *args, **more: shares.add(fairness.current_share().peer) or feed(*args, **more)
    )
    rig.reply = lambda request: web.Response(body=gzip.compress(body, 1), headers={"Content-Encoding": "gzip"})
    assert (await rig.ask("GET http://api.a2a/")).body == body
    assert shares == {"alice"}


def fed(filter, data, chance):
    cuts = sorted(chance.choices(range(len(data)), k=chance.choice([1, 10, 300])))
    pieces = [filter.feed(data[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return b"".join([*pieces, filter.feed(b"", is_last=True)])


def test_masking_does_not_depend_on_the_chunks():
    chance, secret = random.Random(3), "abababab"
    spellings = echoes.Spellings([secret, "c/d&é"])
    for _ in range(200):
        data = "".join(chance.choices([secret, "ab", "a", "\n", "x" * 9], k=30)).encode()
        covered = {at + step for at in range(len(data)) if data.startswith(b"abababab", at) for step in range(8)}
        expected = bytes(42 if at in covered else byte for at, byte in enumerate(data))
        escaped = chance.choice(["c/d&é", "c%2fd%26%C3%A9", "c\\/d\\u0026\\u00e9", "c&#x2F;d&amp;&#233;"]).encode()
        assert fed(echoes.Masker(spellings), escaped + data, chance) == b"*" * len(escaped) + expected


@pytest.mark.parametrize(
    ("content_type", "before", "after"),
    [
        ("text/html", '<a href="../../files/a.whl#sha256=1">', '<a href="http://files.a2a/a.whl#sha256=1">'),
        ("text/html", "<a href='/r/simple/b/'>", "<a href='http://pypi.a2a/b/'>"),
        ("text/html", '<a href="/elsewhere/b">', '<a href="https://m.test/elsewhere/b">'),
        ("text/html", '<a href="http://u:p@M.test/r/files/a">', '<a href="http://files.a2a/a">'),
        ("application/vnd.pypi.simple.v1+json", '"url": "../../files/a"', '"url": "http://files.a2a/a"'),
        ("application/json", r'"https:\/\/m.test:443\/r\/files\/中.tgz"', '"http://files.a2a/中.tgz"'),
        ("application/json", '"https://m.test/r/files2/a" "https://m.test.x/r/files/a" "url": "/r/files/a"', None),
    ],
)
def test_links_lead_to_the_services_however_the_page_is_cut(content_type, before, after):
    links, chance = Links({"pypi": "https://m.test/r/simple/", "files": "https://m.test/r/files"}), random.Random(4)
    for _ in range(5):
        rewriter = links.rewriter(content_type, "https://m.test/r/simple/a/")
        assert fed(rewriter, f"{before} ".encode() * 600, chance) == f"{after or before} ".encode() * 600
    assert links.rewriter("application/octet-stream", "") is None
