"""Watching and controlling peers' work, as it happens."""

import re

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import MARKUP
from tests.support.puppet import steps
from tests.support.receiver import Receiver
from tests.support.server import message, state

FOR_EVER = steps(["sleep", 600])


def short(task):
    return task["id"][-8:]


async def test_the_overview_counts_and_charts_how_tasks_end(panel, server):
    await panel.open("overview")
    await expect(panel.region("Recent tasks")).to_contain_text("No tasks yet")
    for script in (["say", "a"], ["say", "b"], ["say", "c"], ["fail", "No luck."]):
        await server.peer().send(steps(script))
    await expect(panel.main).to_contain_text("Tasks ended43 completedFailure rate25%")
    await expect(panel.region("Health")).to_contain_text(re.compile(f"Ready.*{server.url}"))
    await expect(panel.region("Failures").locator(".bar")).to_have_count(1)
    await panel.region("Failures").get_by_role("group").press("Home")
    await expect(panel.region("Failures").get_by_role("status")).to_contain_text("Failed0")


async def test_a_task_is_found_by_filters_and_canceled(panel, server):
    alice, bob = server.peer(), server.peer("bob")
    hers, his = await alice.start(FOR_EVER), await bob.start(FOR_EVER)
    await bob.send(steps())
    await panel.open("tasks")
    for name, value in {"Agent": "default", "Peer": "bob", "State": "Working", "Period": "Last hour"}.items():
        await panel.field(name).select_option(label=value)
    await expect(panel.main.locator("tbody a")).to_have_text([short(his)])
    await panel.field("Period").select_option("custom")
    await panel.field("To").fill("2020-01-01T00:00")
    await expect(panel.main).to_contain_text("Nothing matches")
    await panel.page.go_back()
    await panel.row(short(his)).click()
    await panel.button("Cancel task").click()
    await panel.submit("Cancel task")
    await expect(panel.region("Conversation")).to_contain_text("Canceled")
    assert (state(await bob.get(his)), state(await alice.get(hers))) == ("CANCELED", "WORKING")

    await panel.open("contexts")
    await panel.button("Close", panel.row(hers["contextId"])).click()
    await panel.submit("Close context")
    assert state(await alice.get(hers)) == "CANCELED"


async def test_a_long_list_comes_in_pages(panel, server):
    tasks = [await server.peer("alice", "echo").send("hi", contextId="paged") for _ in range(52)]
    await panel.open("tasks?context=paged")
    await expect(panel.main).to_contain_text("52 tasks")
    await panel.button("Older").click()
    await expect(panel.main.locator("tbody a")).to_have_text([short(tasks[1]), short(tasks[0])])
    await panel.page.go_back()
    await expect(panel.button("Older")).to_be_in_viewport()


async def test_a_failed_task_shows_its_story_and_markup_stays_text(panel, server):
    script = steps(
        ["note", "tool", {"tool": "grep", "arguments": {"pattern": MARKUP}}], ["say", MARKUP], ["fail", MARKUP]
    )
    parts = [{"text": script}, {"url": "javascript:document.title=1", "filename": MARKUP}, {"text": MARKUP}]
    parts.append({"url": f"{server.url}/\u202e"})
    async with Receiver() as receiver:
        receiver.scripts["hook"] = [500]
        push = {"taskPushNotificationConfig": {"url": receiver.url("hook")}}
        sent = await server.peer().call("SendMessage", message=message(parts, contextId=MARKUP), configuration=push)
        await panel.open("tasks?push=failing")
        await panel.row(MARKUP).click()
        await expect(panel.region("Push notifications")).to_contain_text(re.compile("Failing.*500"))
    await panel.unfold()
    await expect(panel.main.get_by_role("alert")).to_have_text(f"Cause of failure{MARKUP}")
    await expect(panel.region("Conversation")).to_contain_text(re.compile(f"grep.*pattern{re.escape(MARKUP)}.*Failed"))
    await expect(panel.region("Conversation").get_by_text(MARKUP, exact=True)).to_have_count(6)
    await expect(panel.region("Conversation")).to_contain_text("javascript:document.title=1")
    await expect(panel.region("Conversation")).to_contain_text(server.url + r"/\u{202e}")
    await expect(panel.region("Details")).to_contain_text(f"{sent['task']['id']}Context{MARKUP}")
    assert await panel.main.locator("img, script, a:not([href^='#/'])").count() == 0


@pytest.mark.parametrize("hold", ["focus", "selection"])
async def test_a_live_update_that_reorders_rows_keeps_the_operators_place(panel, server, hold):
    alice = server.peer()
    moved = await alice.send(steps(["ask", "Well?"]))
    await alice.send(steps())
    await panel.open("tasks")
    await panel.field("Search by words or id").fill("half-typ")
    link = panel.row(short(moved)).get_by_role("link")
    await (link.focus() if hold == "focus" else link.select_text())
    await alice.send(steps(), taskId=moved["id"])
    await expect(panel.main.locator("tbody tr").first).to_contain_text(f"{short(moved)}Completed")
    held = {"focus": "document.activeElement.textContent", "selection": "String(getSelection())"}[hold]
    assert await panel.page.evaluate(held) == short(moved)
    await expect(panel.field("Search by words or id")).to_have_value("half-typ")
