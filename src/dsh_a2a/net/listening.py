"""Opens an HTTP listener."""

import logging
import os
import ssl

from aiohttp import web
from aiohttp.http import HttpProcessingError

from dsh_a2a.errors import OperatorError

from .addresses import join_address, split_address

# An idle connection is closed after this long, which also bounds a request whose headers never end.
IDLE_SECONDS = 75
STOP_SECONDS = 2  # for the last replies to be sent, once the engine has drained
WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class ListenError(OperatorError):
    """An address cannot be listened on."""


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp quotes the line of a request that it cannot parse, and that line can hold a credential."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError | web.RequestPayloadError))


http_log = logging.getLogger(__name__)  # for `web.Server(logger=...)`
http_log.addFilter(_is_our_fault)


async def bind(runner: web.BaseRunner, key: str, address: str, tls: ssl.SSLContext | None = None) -> str:
    """Serves at `address`, the value of the setting `key`, and returns the origin with the port really bound."""
    host, port = split_address(address)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=4096).start()
    except OSError as error:
        await runner.cleanup()
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
        raise ListenError(f"{key}: Cannot listen on {address} ({cause}). Choose another address.") from None
    return f"{'https' if tls else 'http'}://{join_address(reachable(host), runner.addresses[0][1])}"


def reachable(host: str) -> str:
    """Where this machine reaches a listener that is bound to `host`."""
    return WILDCARDS.get(host, host)
