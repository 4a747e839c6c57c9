"""Runs a program for the host inside a run's sandbox. The model does not see it, and no approval applies."""

import asyncio
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import msgspec

from dsh_a2a.dsh.bridge import messages
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeLost, BridgeRefused
from dsh_a2a.dsh.pool import Reservation

_KILL_SECONDS = 5


class _Exit(msgspec.Struct):
    status: Annotated[int, msgspec.Meta(ge=0, le=255)]
    output: messages.Detail


async def run_program(reservation: Reservation, bridge: Bridge, argv: Sequence[str], cwd: str) -> tuple[int, str]:
    """The `run` of a `WorkingFolder`. Only the program `bash` gets `isolation.env`. Raises as `Bridge.call` does."""
    key, runtime = uuid.uuid4().hex, reservation.pooled.runtime
    runtime.used_tools = True
    try:
        ended = msgspec.convert(await bridge.call("runProgram", key=key, argv=argv, cwd=cwd), _Exit)
    except msgspec.ValidationError as error:
        runtime.stop()
        raise BridgeLost(f"DSH sent a reply that is not valid: {error}") from None
    except asyncio.CancelledError:
        with suppress(BridgeLost, BridgeRefused, TimeoutError):
            async with asyncio.timeout(_KILL_SECONDS):
                await bridge.call("killProgram", key=key)
        raise
    return ended.status, ended.output.strip()
