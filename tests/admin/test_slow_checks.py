"""A slow check runs once for any number of readers, and no finding outlasts the inputs that it was made from."""

import asyncio
from contextlib import aclosing

from dsh_a2a.admin.doctor import slow_checks
from dsh_a2a.admin.doctor.slow_checks import SlowCheck, SlowChecks
from dsh_a2a.dsh.finding import Finding
from tests.support.server import eventually


async def test_findings_are_kept_until_their_inputs_change_or_a_failure_is_old(monkeypatch):
    runs, may_end = [], asyncio.Event()

    def checks(url):
        async def run():
            runs.append(url)
            await may_end.wait()
            return [Finding("service", "fail" if url == "bad" else "ok", url)]

        return [SlowCheck("services.a", url, run)]

    monkeypatch.setattr(slow_checks, "_FAILED_SECONDS", 0)
    async with aclosing(SlowChecks()) as slow:
        assert slow.known(checks("old")) == slow.known(checks("old")) == [] and not slow.is_complete
        slow.known(checks("good"))
        may_end.set()
        assert [each.detail for each in await eventually(lambda: slow.known(checks("good")))] == ["good"]
        assert slow.is_complete and runs == ["old", "good"]

        assert await slow.anew(checks("good")) and runs == ["old", "good", "good"]
        assert slow.known(checks("bad")) == []
        await eventually(lambda: slow.known(checks("bad")) and runs.count("bad") > 1)
