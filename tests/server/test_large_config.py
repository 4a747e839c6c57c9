"""A config that is large enough to be read on a thread, in a running server."""

import pytest

from dsh_a2a.config.reload import MAX_INLINE_BYTES
from tests.support.server import Refused, Server, answer, peers


async def test_the_very_next_request_sees_an_edit(tmp_path):
    config = {"agents": {"default": {"executor": "echo"}}, "peers": peers(*(f"p{n}" for n in range(200)))}
    async with Server(tmp_path, config) as server:
        assert (server.home / "config.yaml").stat().st_size > MAX_INLINE_BYTES
        assert answer(await server.peer("p0").send("hello")) == "hello"
        del server.config["peers"]["p0"]
        server.configure()
        with pytest.raises(Refused, match="token is not valid"):
            await server.peer("p0").send("hello")
        server.config["peers"] |= peers("new")
        server.configure()
        assert answer(await server.peer("new").send("hello")) == "hello"
