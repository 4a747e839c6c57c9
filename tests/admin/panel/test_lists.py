"""The overview, the list of tasks and the audit trail, on both databases."""

import asyncio

import pytest
from playwright.async_api import expect

from dsh_a2a.protocol.time_and_ids import DAY_MS, now_ms
from dsh_a2a.store import audit, replicas
from dsh_a2a.store.backends import read_only
from tests.admin.panel.support import CONFIG, MARKUP, Panel
from tests.store.support import insert, joined
from tests.support import postgres
from tests.support.puppet import steps
from tests.support.server import Refused, Server, eventually, peers

PERIODS = {"1 hour": DAY_MS // 24, "24 hours": DAY_MS, "7 days": 7 * DAY_MS, "30 days": 30 * DAY_MS}
QUICK_INDEX = {"dsh_a2a.engine.report_jobs.LAG_MS": 500, "dsh_a2a.engine.report_jobs.PERIOD_SECONDS": 0.2}


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.thorough)])
async def server(request, browser, tmp_path_factory):
    """Its store has a removed peer's tasks: one on each side of the start of each period. A budget stopped one."""
    config = CONFIG | {"peers": peers("alice", "bob", "carol")}
    config |= {"store": postgres.fresh_database()} if request.param == "postgres" else {}
    server = Server(tmp_path_factory.mktemp("lists"), config, timings=QUICK_INDEX)
    ends = [now_ms() - span + offset for span in PERIODS.values() for offset in (-1, 300_000)]
    async with joined(place_of(server)) as store:
        await insert(store, "accounts", "agent, peer, figures", [("default", "gone", b"{}")])
        columns = "id, created, updated, account, context, state, seq, turn, origin, head"
        rows = [(str(at), at, at, 1, "c", 3, 0, 0, b"{}", b'{"id":"t","status":{}}') for at in ends]
        await insert(store, "tasks", columns, rows)
        stop = {"task": "0123456789", "agent": "default", "budget": "tokensPerDay", "limit": 5000}
        await store.write_global(audit.add, [audit.Entry(ends[0], "gone", "budget.stop", stop)])
        await store.write_global(replicas.leave, store.epoch)
    async with server:
        yield server


def place_of(server):
    return server.config.get("store") or server.home / "store.sqlite3"


def short(task):
    return task["id"][-8:]


async def search(panel, text):
    await panel.field("Search by words or id").fill(text)
    await panel.page.keyboard.press("Enter")


async def test_each_period_of_the_overview_has_its_oldest_task_and_no_older_one(panel):
    for at, period in enumerate(PERIODS):
        await panel.button(period).click()
        await expect(panel.main).to_contain_text(f"Tasks ended{2 * at + 1}{2 * at + 1} completed")


async def test_rows_show_what_was_asked_and_a_search_finds_it_until_it_is_deleted(panel, server, api):
    alice, listed = server.peer("alice", "echo"), panel.main.locator("tbody a")
    chinese, english = await alice.send("请修复登录页面的问题"), await alice.send(f"Review the zebrafish\n{MARKUP}")
    running = await server.peer("bob").start([{"text": steps(["sleep", 600])}, {"text": "Zebra 登录"}])
    async with read_only.reading(place_of(server), None) as db:
        await eventually(lambda: db.one("SELECT 1 FROM search_words WHERE word = 'zebrafish'"))
        await panel.open("tasks")
        await expect(panel.row(short(english))).to_contain_text(f"Review the zebrafish {MARKUP}")
        for text, tasks in {"登录": [running, chinese], short(chinese): [chinese], "ZEBRA": [running, english]}.items():
            await search(panel, text)
            await expect(listed).to_have_text([short(task) for task in tasks])
        await api.post("context/delete", id=english["id"])
        assert not await db.one("SELECT 1 FROM search_words WHERE word = 'zebrafish'")
        await expect(listed).to_have_text([short(running)])
    await panel.page.go_back()
    await expect(panel.field("Search by words or id")).to_have_value(short(chinese))
    await server.peer("bob").cancel(running)


async def test_back_returns_to_the_same_filters_and_place_in_the_tasks_of_a_revoked_peer(panel, server, api):
    tasks = [await server.peer("carol").send([{"text": steps()}, {"text": "nightly"}]) for _ in range(30)]
    await api.call("DELETE", "peers/carol")
    await panel.open("tasks")
    await panel.field("Peer").select_option(label="carol (removed)")
    await search(panel, "nightly")
    await expect(panel.main.locator("tbody tr")).to_have_count(30)
    oldest = panel.row(short(tasks[0]))
    await oldest.scroll_into_view_if_needed()
    top = await panel.page.evaluate("scrollY")
    assert top > 500
    for go_back in (panel.page.go_back, panel.main.locator(".crumb").click):
        await oldest.click()
        await panel.main.locator(".crumb").wait_for()
        await go_back()
        await expect(oldest).to_be_in_viewport()
        assert await panel.page.evaluate("scrollY") == top
        await expect(panel.field("Peer")).to_have_value("carol")
        await expect(panel.field("Search by words or id")).to_have_value("nightly")


async def test_the_audit_trail_says_what_changed_and_counts_every_refusal_before_a_crash(panel, server, api, browser):
    async def refused(count):
        errors = await asyncio.gather(*(server.peer("bob").send("hi") for _ in range(count)), return_exceptions=True)
        assert {type(error) for error in errors} == {Refused}

    changes = {"rateLimitPerMinute": 7, "trustedPeers": ["alice", "bob"], "card": {"name": MARKUP}}
    await api.call("PATCH", "agents/echo", settings=changes)
    await api.call("PATCH", "peers/bob", settings={"enabled": False})
    await refused(3)
    await panel.open("audit")
    await expect(panel.main).to_contain_text("Refused 3 requests from bob to default: the peer is disabled.")
    await refused(1)
    await expect(panel.main).to_contain_text("Refused 4 requests")
    await expect(panel.row("changed the agent echo").get_by_role("listitem")).to_contain_text(
        [MARKUP, "changed from alice to alice, bob.", "changed from 600 to 7."]
    )
    for filters, sentences in (
        ({"Peer": "bob"}, ["Refused 4", "changed the peer bob.Enabled: changed from on to off.", "the agent echo"]),
        ({"Kind": "Change", "Agent": "echo"}, ["An operator changed the agent echo."]),
        (
            {"Kind": "Budget stop", "Agent": "default", "Peer": "gone (removed)"},
            ["Stopped the task 23456789, which gone had sent to default: its 5,000 tokens a day for all agents were"],
        ),
    ):
        for name, label in filters.items():
            await panel.field(name).select_option(label=label)
        await expect(panel.main.locator("tbody tr")).to_have_count(len(sentences))
        await expect(panel.main.locator("tbody tr")).to_contain_text(sentences)

    for trusted in (None, ["alice"]):  # every peer, and then bob no longer
        await api.call("PATCH", "agents/echo", settings={"trustedPeers": trusted})
    [newest] = (await api.get("audit", peer="bob", agent="echo", limit=1))["entries"]
    assert newest["detail"]["changes"][0]["to"] == ["alice"]

    panel.excuse("ERR_")
    await refused(16)
    await server.stop(kill=True)
    if url := server.config.get("store"):
        postgres.end_leases(url)
    await server.start()
    async with Panel(browser, server, locale="zh-CN") as chinese:
        await chinese.sign_in()
        await chinese.open("audit?peer=bob")
        await expect(chinese.main.locator("tbody tr")).to_contain_text(
            [
                "从 所有调用方 改为 alice。",
                "拒绝了 bob 对 default 的 20 次请求：该调用方已停用。",
                "管理员修改了调用方 bob。启用：从 开 改为 关。",
            ]
        )
        assert chinese.take_faults() == []
