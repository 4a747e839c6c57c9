"""A slow check runs once for any number of readers, and no finding outlasts the inputs that it was made from."""

import asyncio
from collections import Counter
from contextlib import aclosing
from functools import partial
from types import SimpleNamespace
from unittest.mock import AsyncMock

from dsh_a2a.admin.doctor import of_agents, slow_checks
from dsh_a2a.admin.doctor.slow_checks import SlowCheck, SlowChecks
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import AgentSettings
from dsh_a2a.dsh import listing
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
        await eventually(lambda: runs)
        slow.known(checks("good"))
        may_end.set()
        assert [each.detail for each in await eventually(lambda: slow.known(checks("good")))] == ["good"]
        assert slow.is_complete and runs == ["old", "good"]

        assert await slow.anew(checks("good")) and runs == ["old", "good", "good"]
        assert slow.known(checks("bad")) == []
        await eventually(lambda: slow.known(checks("bad")) and runs.count("bad") > 1)

        [broken] = await slow.anew([SlowCheck("services.b", None, AsyncMock(side_effect=KeyError("secret")))])
        assert broken.result == "fail" and "services.b broke off with KeyError." in broken.detail


async def test_few_run_at_once_and_a_failure_is_tried_ever_less_often(monkeypatch):
    clock, running, most, runs = SimpleNamespace(now=0), Counter(), Counter(), []

    async def run(name, boots):
        running[boots] += 1
        most[boots] = max(most[boots], running[boots])
        await asyncio.sleep(0)
        running[boots] -= 1
        runs.append((name, clock.now))
        return [Finding("service", "fail", name)]

    monkeypatch.setattr(slow_checks, "time", SimpleNamespace(monotonic=lambda: clock.now * 60))
    checks = [SlowCheck(str(n), None, partial(run, str(n), n < 3), boots=n < 3) for n in range(12)]
    async with aclosing(SlowChecks()) as slow:
        slow.known(checks)
        for clock.now in range(40):
            slow.known(checks[:-1])
            await slow._tasks.wait()
    assert most == {True: 1, False: 4}
    assert [minute for name, minute in runs if name in ("0", "11")] == [0, 1, 3, 7, 15, 25, 35]


async def test_agents_that_load_the_same_plugins_share_one_boot(tmp_path, monkeypatch):
    booted = []

    async def list_tools(config, spec):
        booted.append(spec.preset)
        raise ConfigError("It does not load.")

    monkeypatch.setattr(listing, "list_presets", AsyncMock(return_value=[]))
    monkeypatch.setattr(listing, "list_tools", list_tools)
    config = Config(Home(tmp_path, tmp_path / "config.yaml"))
    agents = {name: AgentSettings(preset=name[0]) for name in ("a1", "a2", "b1")}
    async with aclosing(SlowChecks()) as slow:
        found = await slow.anew([*of_agents.dsh(config, agents)])
        assert [each.about for each in found] == ["agents.a1", "agents.a2", "agents.b1"] and booted == ["a", "b"]
        assert slow.known([*of_agents.dsh(config, agents | {"b1": AgentSettings(preset="c")})]) == found[:2]
