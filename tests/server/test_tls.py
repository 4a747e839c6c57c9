"""Built-in TLS, for HTTP, gRPC and the metrics."""

import ssl

import aiohttp
import grpc
import pytest

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.server.tls import Certificate
from tests.support.bindings import BINDINGS, CHANNEL_OPTIONS, connect
from tests.support.certificates import issue
from tests.support.server import Server, answer, folded


async def call_each_binding(server, trusted):
    await server.http.close()
    context = ssl.create_default_context(cadata=trusted.decode())
    server.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context))
    credentials = grpc.ssl_channel_credentials(trusted)
    async with grpc.aio.secure_channel(server.addresses["grpc"], credentials, CHANNEL_OPTIONS) as channel:
        for binding in BINDINGS:
            alice = connect(server, binding)
            alice.channel = channel
            assert answer(await alice.send("sealed")) == "sealed"
            assert folded(await (await alice.stream("and streamed")).rest()) == "and streamed"
    async with server.http.get(server.addresses["metricsUrl"], headers={"Authorization": "Bearer scraper"}) as response:
        assert (response.url.scheme, response.status) == ("https", 200)


async def test_the_listeners_use_the_certificate_and_take_up_a_renewed_one(tmp_path):
    first = issue(tmp_path)
    tls = {"certFile": str(tmp_path / "cert.pem"), "keyFile": str(tmp_path / "key.pem")}
    config = {
        "tls": tls,
        "grpcListen": "127.0.0.1:0",
        "metricsListen": "127.0.0.1:0",
        "agents": {"default": {"executor": "echo"}},
    }
    async with Server(tmp_path, config, env={"A2A_METRICS_TOKEN": "scraper"}) as server:
        await call_each_binding(server, first)
        async with server.http.get(f"{server.url}/.well-known/agent-card.json") as response:
            assert (await response.json())["supportedInterfaces"][0]["url"].startswith("https://127.0.0.1:")
        with pytest.raises(aiohttp.ClientError):
            await server.http.get(server.url.replace("https", "http") + "/healthz")
        with pytest.raises(grpc.aio.AioRpcError):
            await connect(server, "grpc").open("ListTasks", b"")

        (tmp_path / "key.pem").write_text("half written")
        await call_each_binding(server, first)
        await call_each_binding(server, issue(tmp_path))
        assert await server.stop() == 0
    assert all(line.startswith("{") and "Traceback" not in line for line in server.log.splitlines())


def test_a_pair_that_cannot_be_used_is_explained(tmp_path):
    def refused(words):
        with pytest.raises(ConfigError, match=words):
            Certificate(tmp_path / "cert.pem", tmp_path / "key.pem")

    refused("Cannot read .*key.pem")
    other = issue(tmp_path, b"password")
    refused("encrypted")
    issue(tmp_path)
    (tmp_path / "cert.pem").write_bytes(other)
    refused("not the key of certFile")
    (tmp_path / "cert.pem").write_bytes(ssl.PEM_cert_to_DER_cert(other.decode()))
    refused("tls.certFile: It is not a PEM")
