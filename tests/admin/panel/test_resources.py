"""Each peer's memory, CPU and disk, in the panel and wherever else the operator looks."""

import re

import pytest
from playwright.async_api import expect
from prometheus_client.parser import text_string_to_metric_families

from tests.admin.panel.support import Panel
from tests.admin.support import Api, succeed
from tests.dsh.support import completed, needs_jail
from tests.support.model import bash, script
from tests.support.server import Server, eventually

MIB = 1 << 20
BUSY = "head -c 200M /dev/zero > /tmp/x; exec perl -e 'alarm 25; 1 while 1'"


@needs_jail
@pytest.mark.thorough
async def test_a_peers_memory_cpu_and_disk_are_shown(browser, model, tmp_path):
    config = {"agents": {"default": {}, "echo": {"executor": "echo"}}}
    async with Server(tmp_path, config, env=model.env) as server, Panel(browser, server) as panel:
        api = Api(server)

        async def resources():
            return {row.pop("peer"): row for row in (await api.get("status"))["resources"]}

        def cell(peer, column):
            return panel.row(peer).locator(f"[data-label={column}]")

        await panel.sign_in()
        await panel.open("peers")
        await expect(cell("alice", "Memory")).to_have_text("\N{EN DASH}")
        await completed(server.peer("bob", "echo"), "x" * 300_000)
        await completed(server.peer("alice"), script(bash(f"({BUSY}) &>/dev/null &")))
        await expect(cell("alice", "Memory")).to_have_text(re.compile(r"^[23]\d\d\sMiB$"))
        await expect(cell("alice", "CPU")).to_have_text(re.compile(r"^[1-9]\d*%$"))
        await expect(cell("bob", "Memory")).to_have_text(re.compile(r"^0\sB$"))
        await expect(cell("bob", "Disk")).to_have_text(re.compile(r"^[2-9]\d\d\sKiB$"))

        shown = await eventually(resources)
        assert list(shown) == ["alice", "bob"] and shown["alice"]["memoryBytes"] > 200 * MIB
        status = await succeed(server, "status")
        assert re.search(r"^alice +[23]\d\d\.\d MiB +\d+% +[\d.]+ m?s +[\d.]+ \w*B$", status, re.MULTILINE), status
        samples = {
            (sample.name.removeprefix("dsh_a2a_peer_"), sample.labels.get("peer")): sample.value
            for family in text_string_to_metric_families(await api.metrics())
            for sample in family.samples
        }
        assert samples["memory_bytes", "alice"] > 200 * MIB and samples["memory_bytes", "bob"] == 0
        assert samples["cpu_seconds_total", "alice"] >= shown["alice"]["cpuSeconds"] > 0
        assert samples["disk_bytes", "bob"] == shown["bob"]["diskBytes"] >= 300_000

        async with Panel(browser, server, locale="zh-CN") as chinese:
            await chinese.sign_in()
            await chinese.open("peers")
            await expect(chinese.row("alice").locator("[data-label=内存]")).to_contain_text("MiB")
        assert panel.take_faults() == []
