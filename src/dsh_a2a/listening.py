"""Opens an HTTP listener."""

import ssl

from aiohttp import web
from yarl import URL

from .config.errors import ConfigError

# An idle connection is closed after this long, which also bounds a request whose headers never end.
IDLE_SECONDS = 75


async def bind(runner: web.BaseRunner, key: str, address: str, tls: ssl.SSLContext | None = None) -> str:
    """Serves at `address`, the value of the setting `key`, and returns the origin with the port really bound."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    await runner.setup()
    try:
        await web.TCPSite(runner, host, int(port), ssl_context=tls, backlog=4096).start()
    except OSError as error:
        await runner.cleanup()
        raise ConfigError(f"{key}: Cannot listen on {address} ({error.strerror}). Choose another address.") from None
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return str(URL.build(scheme="https" if tls else "http", host=reachable, port=runner.addresses[0][1]))
