"""Keeps the findings of checks that boot DSH or use the network, so that a page can ask for them often.

A check runs only when its findings are asked for, and is repeated when they are old or its inputs have changed. A
failure is tried ever less often, since a server may lock an account whose password it keeps refusing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.dsh.finding import Finding
from dsh_a2a.i18n import Phrase

_PASSED_SECONDS = 600
_FAILED_SECONDS = 60  # after the first failure; it doubles, up to the wait after a pass
_CALLS_AT_ONCE = 4


class SlowCheck(NamedTuple):
    name: str
    inputs: object  # findings hold only while this stays equal
    run: Callable[[], Awaitable[list[Finding]]]
    boots: bool = False  # whether it may start DSH, which the pool's limits do not count


@dataclass
class _Result:
    inputs: object
    findings: list[Finding] = field(default_factory=list)
    has_ended: bool = False
    expires: float = 0
    pause: float = 0  # after the last run, if that failed


class SlowChecks:
    def __init__(self) -> None:
        self.ended = 0  # how many runs have, for those who follow changes
        self._results: dict[str, _Result] = {}
        self._running: set[str] = set()
        self._tasks = BackgroundTasks("One of doctor's checks failed.")
        self._booting, self._calling = asyncio.Semaphore(), asyncio.Semaphore(_CALLS_AT_ONCE)

    @property
    def is_complete(self) -> bool:
        """Whether each check that was last asked for has findings."""
        return all(result.has_ended for result in self._results.values())

    def known(self, checks: Sequence[SlowCheck]) -> list[Finding]:
        """Starts those that are due, and waits for none."""
        earlier, self._results = self._results, {}
        for check in checks:
            result = earlier.get(check.name)
            if not result or result.inputs != check.inputs:
                result = _Result(check.inputs)
            self._results[check.name] = result
            if result.expires <= time.monotonic() and check.name not in self._running:
                self._running.add(check.name)
                self._tasks.start(self._run(check, result))
        return [finding for result in self._results.values() for finding in result.findings]

    async def anew(self, checks: Sequence[SlowCheck]) -> list[Finding]:
        await self._tasks.wait()  # these may have looked before the operator mended something
        for check in checks:
            self.expire(check.name)
        self.known(checks)
        results = list(self._results.values())
        await self._tasks.wait()
        return [finding for result in results for finding in result.findings]

    def expire(self, name: str) -> None:
        if result := self._results.get(name):
            result.expires = 0

    async def aclose(self) -> None:
        await self._tasks.cancel()

    async def _run(self, check: SlowCheck, result: _Result) -> None:
        try:
            async with self._booting if check.boots else self._calling:
                if self._results.get(check.name) is result:  # or its entry has changed or gone while it waited
                    result.findings = await check.run()
        except Exception as error:
            # Its words may hold a secret, so only the log has them.
            crashed = Phrase(
                "doctor.crashed",
                "The check of {name} broke off with {error}. The log has the traceback.",
                name=check.name,
                error=type(error).__name__,
            )
            result.findings = [Finding("doctor", "fail", crashed)]
            raise
        finally:
            has_failed = any(each.result == "fail" for each in result.findings)
            result.pause = min(2 * result.pause or _FAILED_SECONDS, _PASSED_SECONDS) if has_failed else 0
            result.expires = time.monotonic() + (result.pause if has_failed else _PASSED_SECONDS)
            result.has_ended = True
            self._running.remove(check.name)
            self.ended += 1
