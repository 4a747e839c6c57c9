"""Served by nginx with TLS under a path prefix, as a deployment would be."""

import asyncio
import ssl

import aiohttp
import pytest

from tests.admin.support import BEARER
from tests.support.certificates import issue
from tests.support.network import free_port, nginx_program
from tests.support.server import Server, answer, eventually, message

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    proxy_http_version 1.1;
    location /teams/x/ {{ proxy_pass {public}/; }}
    # Two ways to put the admin listener behind the proxy by mistake.
    location /bare/ {{ proxy_pass {admin}/; }}
    location /usual/ {{ proxy_pass {admin}/; proxy_set_header X-Forwarded-For $remote_addr; }}
  }}
}}
"""


@pytest.fixture(scope="module")
async def proxied(tmp_path_factory):
    nginx = nginx_program()
    folder, port = tmp_path_factory.mktemp("proxy"), free_port()
    origin = f"https://127.0.0.1:{port}"
    issue(folder)
    config = {"publicUrl": f"{origin}/teams/x", "agents": {"default": {"executor": "echo"}}}
    async with Server(folder, config) as server:
        (folder / "nginx.conf").write_text(
            NGINX.format(port=port, public=server.url, admin=server.addresses["adminUrl"])
        )
        process = await asyncio.create_subprocess_exec(nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        trust = ssl.create_default_context(cafile=folder / "cert.pem")
        try:
            await eventually((folder / "nginx.pid").exists)
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust)) as http:
                yield server, http, origin
        finally:
            process.terminate()
            await process.wait()


@pytest.mark.parametrize("card", [".well-known/agent-card.json", "a2a/default/agent-card.json"])
async def test_the_cards_urls_work_with_no_redirect(proxied, card):
    server, http, origin = proxied
    async with http.get(f"{origin}/teams/x/{card}", allow_redirects=False) as response:
        urls = {each["protocolBinding"]: each["url"] for each in (await response.json())["supportedInterfaces"]}
    assert set(urls.values()) == {f"{origin}/teams/x/a2a/default"}

    options = {"headers": server.peer().headers, "allow_redirects": False}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("by rpc")}}
    async with http.post(urls["JSONRPC"], json=call, **options) as response:
        assert answer((await response.json())["result"]["task"]) == "by rpc"
    async with http.post(
        f"{urls['HTTP+JSON']}/message:send", json={"message": message("by rest")}, **options
    ) as response:
        assert answer((await response.json(content_type=None))["task"]) == "by rest"


@pytest.mark.parametrize("path", ["api/status", "api/peers", "metrics"])
async def test_the_admin_api_is_refused_through_it(proxied, path):
    _, http, origin = proxied
    for prefix, headers, expected in [("teams/x", BEARER, 404), ("bare", {}, 401), ("usual", BEARER, 403)]:
        async with http.get(f"{origin}/{prefix}/{path}", headers=headers) as response:
            assert response.status == expected, prefix
