import json

from aiohttp import web

from tests.admin.support import Api, run, succeed
from tests.support.remote import MockRemote
from tests.support.server import ADMIN_TOKEN, Server

CONFIG = {"agents": {"default": {"executor": "echo"}}}


def stopped(folder, admin_url):
    """A home whose server has gone, and whose port someone else now has."""
    server = Server(folder, CONFIG)
    (server.home / "addresses.json").write_text(json.dumps({"adminUrl": admin_url}))
    return server


async def test_the_token_is_not_sent_to_whoever_has_the_old_port(server, api, tmp_path):
    heard = []

    async def pass_on(request):
        heard.append(f"{request.path_qs} {dict(request.headers)}")
        async with api.request("GET", request.path_qs, {}) as response:
            return web.json_response(await response.json())

    addresses = server.home / "addresses.json"
    real = addresses.read_text()
    async with MockRemote() as squatter:
        squatter.pages = {"/api/proof": pass_on, "/api/status": pass_on}
        addresses.write_text(json.dumps({"adminUrl": squatter.url}))
        outcome = await run(server, "status")
    addresses.write_text(real)
    assert outcome.status == 1 and len(heard) == 1 and ADMIN_TOKEN not in heard[0]


async def test_another_homes_server_is_left_alone_even_with_the_same_token(server, api, tmp_path):
    other = stopped(tmp_path, server.addresses["adminUrl"])
    assert "No server is running" in (await run(other, "status")).err
    await succeed(other, "peer", "remove", "alice")
    assert "alice" in [peer["name"] for peer in (await api.get("peers"))["peers"]]
    assert "alice" not in await succeed(other, "peer", "list")


async def test_an_edit_of_another_config_file_does_not_go_to_the_server(server, api, tmp_path):
    (other := tmp_path / "other.yaml").write_text("agents:\n  default: {executor: echo}\n")
    await succeed(server, "agent", "disable", "default", "--config", str(other))
    assert "enabled: false" in other.read_text() and (await api.get("agents"))["agents"][0]["enabled"]


async def test_no_file_is_guessed_when_the_last_server_used_another(tmp_path):
    server, other = Server(tmp_path, CONFIG), tmp_path / "other.yaml"
    other.write_text(before := (own := server.home / "config.yaml").read_text())
    (server.home / "addresses.json").write_text(json.dumps({"configFile": str(other)}))
    assert f"--config {other}" in (await run(server, "agent", "disable", "default")).err
    assert own.read_text() == before
    await succeed(server, "agent", "disable", "default", "--config", str(own))
    assert own.read_text() != before == other.read_text()


async def test_edits_made_while_it_was_down_reach_the_audit_log_once(tmp_path):
    server = Server(tmp_path, CONFIG)
    token = (await run(server, "peer", "add", "carol", "--json")).json["token"]
    await succeed(server, "agent", "disable", "default")
    spooled = {path: path.read_bytes() for path in (server.home / "audit-spool").iterdir()}
    async with server:
        entries = (await Api(server).get("audit"))["entries"]
        for path, content in spooled.items():  # as after a crash between the commit and the deletion
            path.write_bytes(content)
        assert (await Api(server).get("audit"))["entries"] == entries
    assert [(each["action"], each["detail"]["name"]) for each in entries] == [
        ("agent.edit", "default"),
        ("peer.add", "carol"),
    ]
    assert entries[0]["detail"]["settings"] == {"enabled": False} and token not in json.dumps(entries)
