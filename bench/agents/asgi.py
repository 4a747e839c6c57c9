"""The Python peers' server: uvicorn with uvloop and httptools, no logging, and a bearer check."""

import hmac
import logging
import os
import socket

import uvicorn

AUTHORIZATION = f"Bearer {os.environ['BENCH_TOKEN']}"


def listen():
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


async def serve(app, listener, url):
    expected = AUTHORIZATION.encode()

    async def guarded(scope, receive, send):
        if hmac.compare_digest(dict(scope["headers"]).get(b"authorization", b""), expected):
            await app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401, "headers": [(b"content-length", b"0")]})
            await send({"type": "http.response.body"})

    logging.disable()
    config = uvicorn.Config(
        guarded,
        http="httptools",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=300,
    )
    print(url, flush=True)
    await uvicorn.Server(config).serve([listener])
