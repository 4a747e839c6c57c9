"""No test here connects anywhere but to its own listener: names are resolved by a stub."""

import socket

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Listener

from dsh_a2a.net.egress import EgressRefused, Policy, parse_rule

PUBLIC = "93.184.216.34"
INSIDE = """
    127.0.0.1 127.9.9.9 ::1 0.0.0.0 :: 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 fe80::1%eth0 fd00::1
    fec0::1 224.0.0.1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::7f00:1
"""


class Resolver:
    def __init__(self, *addresses):
        self.addresses, self.asked = addresses, []

    async def resolve(self, host, port, family):
        self.asked.append(host)
        fixed = {"hostname": host, "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}
        return [{"host": address, **fixed} for address in self.addresses]


async def allows(entries, host, *addresses, public, port=443):
    try:
        return bool(await Policy(entries, public=public, resolver=Resolver(*addresses)).resolve(host, port))
    except EgressRefused:
        return False


@pytest.mark.parametrize(
    "address",
    INSIDE.split(),
)
async def test_a_name_may_not_lead_inside(address):
    assert not await allows([], "hook.test", PUBLIC, address, public=True)
    assert not await allows(["*.test"], "hook.test", address, public=False)


@pytest.mark.parametrize(
    ("entries", "host", "address", "allowed"),
    [
        ([], "a.test", PUBLIC, False),
        (["A.test"], "a.TEST.", PUBLIC, True),
        (["a.test"], "evil-a.test", PUBLIC, False),
        (["*.a.test"], "b.a.test", PUBLIC, True),
        (["*.a.test"], "ba.test", PUBLIC, False),
        (["a.test:8443"], "a.test", PUBLIC, False),
        (["a.test:443"], "a.test", "10.0.0.5", True),
        (["a.test"], "a.test", "127.0.0.1", False),
        (["a.test"], "a.test", "169.254.1.1", False),
        (["a.test", "127.0.0.1:443"], "a.test", "127.0.0.1", True),
        (["localhost"], "localhost", "::1", True),
        (["10.0.0.0/8"], "10.2.3.4", "10.2.3.4", True),
        (["[::1]:443"], "::1", "::1", True),
        (["127.0.0.1:80"], "127.0.0.1", "127.0.0.1", False),
        (["例子.test"], "xn--fsqu00a.test", PUBLIC, True),
    ],
)
async def test_only_what_is_named_is_reached(entries, host, address, allowed):
    assert await allows(entries, host, address, public=False) == allowed


async def test_an_unlisted_name_is_not_even_looked_up():
    resolver = Resolver(PUBLIC)
    with pytest.raises(EgressRefused):
        await Policy(["a.test"], public=False, resolver=resolver).resolve("secret-data.b.test", 443)
    assert resolver.asked == []
    assert await allows([], "b.test", PUBLIC, public=True)


@pytest.mark.parametrize("entry", ["", "*", "https://a.test", "a.test/path", "a b", "a.test:port"])
def test_a_malformed_entry(entry):
    with pytest.raises(ValueError, match="not a host name"):
        parse_rule(entry)


async def test_a_session_checks_literal_addresses_and_redirects_too():
    async def redirect(request):
        raise web.HTTPFound(f"http://127.0.0.1:{forbidden.port}/")

    def listener(handler):
        app = web.Application()
        app.router.add_get("/", handler)
        return Listener(app)

    async with (
        listener(redirect) as forbidden,
        listener(redirect) as allowed,
        Policy([f"127.0.0.1:{allowed.port}"], public=True).session() as session,
    ):
        assert (await session.get(allowed.make_url("/"), allow_redirects=False)).status == 302
        for url in (allowed.make_url("/"), forbidden.make_url("/")):
            with pytest.raises(aiohttp.ClientConnectorError, match="allowHosts"):
                await session.get(url)
