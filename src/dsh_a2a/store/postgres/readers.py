"""A few connections behind one queue. A caller that gives up leaves its statement to finish, and its connection."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from ..database import Row, Unavailable
from ..writer import resolve
from .link import Link, Server, numbered

_Answer = asyncio.Future[Sequence[Row]]


class Readers:
    def __init__(self, server: Server, count: int, seconds: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._seconds = seconds
        self._asked: deque[tuple[str, tuple[Any, ...], float, _Answer]] = deque()
        self._idle: list[asyncio.Future[None]] = []
        self._workers = [asyncio.create_task(self._work(Link(server, seconds))) for _ in range(count)]

    async def one(self, sql: str, *values: Any) -> Row | None:
        rows = await self.all(sql, *values)
        return rows[0] if rows else None

    async def all(self, sql: str, *values: Any) -> Sequence[Row]:
        if not self._workers:
            raise Unavailable("the store is closed")
        answer: _Answer = self._loop.create_future()
        # The only change that comes this way renews the lease, which a crowd of reads must not cost.
        enqueue = self._asked.appendleft if sql.startswith("UPDATE") else self._asked.append
        enqueue((sql, values, self._loop.time() + self._seconds, answer))
        if self._idle:
            self._idle.pop().set_result(None)
        return await answer

    async def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        while self._asked:
            resolve(self._asked.pop()[3], Unavailable("the store is closed"))

    async def _work(self, link: Link) -> None:
        try:
            while True:
                while self._asked:
                    await self._answer(link, *self._asked.popleft())
                self._idle.append(self._loop.create_future())
                await self._idle[-1]
        finally:
            link.drop()

    async def _answer(self, link: Link, sql: str, values: tuple[Any, ...], deadline: float, answer: _Answer) -> None:
        result: object = None
        try:
            if not answer.done() and self._loop.time() < deadline:
                result = await link.wait((await link.open()).fetch(numbered(sql), *values))
        except Exception as error:
            result = error
        finally:
            resolve(answer, Unavailable("no connection was free in time") if result is None else result)
