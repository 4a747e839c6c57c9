"""Paces the reading of long model replies, for all the runtimes of a server.

A piece of a reply costs the host and DSH about the same whether it holds one token or many. So its next pieces gather
in the socket, and all replies are then read at one moment, which lets their text share wake-ups and commits.
"""

import asyncio
from functools import cache

READS_PER_SECOND = 128  # of all replies together, as far as the longest pause allows
SHORTEST_SECONDS, LONGEST_SECONDS = 0.05, 0.25


class Pacer:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._paused: list[asyncio.ReadTransport] = []

    def pause(self, transport: asyncio.ReadTransport) -> None:
        """It is read again with the others. The more of them there are, the later that is."""
        transport.pause_reading()
        if not self._paused:
            self._loop.call_later(SHORTEST_SECONDS, self._resume, SHORTEST_SECONDS)
        self._paused.append(transport)

    def _resume(self, waited: float) -> None:
        if (due := min(len(self._paused) / READS_PER_SECOND, LONGEST_SECONDS)) > waited:
            self._loop.call_later(due - waited, self._resume, due)
            return
        paused, self._paused = self._paused, []
        for transport in paused:
            if not transport.is_closing():
                transport.resume_reading()


pacer_of = cache(Pacer)
