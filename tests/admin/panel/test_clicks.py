"""A click does only what was read: lists keep still, confirmations name what they stop, and forms lose nothing."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import settings_of
from tests.admin.support import Denied
from tests.support.puppet import PUPPET, steps
from tests.support.server import Peer, answer, state

FOR_EVER = steps(["sleep", 600])
# Clicks at the first moment that the page has a new card, as a pointer that happened to be there would.
_CLICK_ON_ARRIVAL = """() => new Promise((resolve) => new MutationObserver((_, observer) => {
  const approve = document.querySelector('.approval .primary')
  if (!approve) return
  observer.disconnect()
  const click = new MouseEvent('click', {bubbles: true, cancelable: true, detail: 1})
  setTimeout(() => resolve(approve.dispatchEvent(click)))
}).observe(document.body, {childList: true, subtree: true}))"""
_CLICK_WHEN_RENAMED = """() => void (window.wasTaken = new Promise((resolve) => {
  const button = [...document.querySelectorAll('main button')].find((each) => each.textContent === 'Disable')
  const click = new MouseEvent('click', {bubbles: true, cancelable: true, detail: 1})
  new MutationObserver(() => setTimeout(() => resolve(button.dispatchEvent(click))))
    .observe(button, {characterData: true, childList: true, subtree: true})
}))"""


async def waiting(peer, command):
    task = await peer.start(steps(["approve", "bash", {"command": command}]))
    return await peer.wait(task, "AUTH_REQUIRED")


async def click_again(panel):
    """Where the pointer is, whatever is there now."""
    await panel.page.mouse.down()
    await panel.page.mouse.up()


async def test_a_second_click_settles_no_other_call(panel, server):
    alice, cards = server.peer(), panel.region("Waiting for approval")
    await panel.open("overview")
    arrival = asyncio.create_task(panel.page.evaluate(_CLICK_ON_ARRIVAL))
    await panel.page.evaluate("0")
    tasks = [await waiting(alice, command) for command in ("make test", "ls", "rm -r build\u202e\u00a0#\u3164")]
    assert await arrival is False
    await expect(cards.locator("pre")).to_have_text(["make test", "ls", r"rm -r build\u{202e}\u{a0}#\u{3164}"])
    place = await cards.last.bounding_box()

    await panel.button("Approve", cards.first).click()
    await expect(cards).to_have_count(2)
    await click_again(panel)
    await panel.button("Approve", cards.first).hover()
    await alice.cancel(tasks[1])
    await expect(cards).to_have_count(1)
    await click_again(panel)
    assert await cards.bounding_box() == place

    await panel.look_away()
    await expect(panel.main.locator(".approval")).to_have_count(1)
    await panel.button("Deny", cards).click()
    assert [answer(await alice.wait(task)) for task in tasks] == ["approved=True ", "", "approved=False "]


async def test_waiting_calls_come_oldest_first_however_many_wait(panel, server, api):
    callers = [server.peer(), server.peer("bob")]
    tasks = [(callers[n % 2], await waiting(callers[n % 2], f"call {n}")) for n in range(52)]
    await panel.open("overview")
    commands = panel.region("Waiting for approval").locator("pre")
    await expect(commands).to_have_text(["call 0", "call 1", "call 2"])
    await expect(panel.main).to_contain_text("the oldest 3 of 52")
    await panel.button("Show more").click()
    await expect(commands).to_have_text([f"call {n}" for n in range(50)])
    await panel.open("peers")
    await asyncio.gather(*(peer.cancel(task) for peer, task in tasks))


async def test_a_row_stays_under_the_pointer_and_its_dialog_names_what_it_stops(panel, server):
    alice, bob = server.peer(), server.peer("bob")
    hers = await alice.start(FOR_EVER, contextId="hers")
    await panel.open("contexts")
    close = panel.button("Close", panel.row("hers"))
    await close.hover()
    place = await close.bounding_box()
    his = await bob.start(FOR_EVER, contextId="from-bob")
    await expect(panel.page.get_by_text("The list waits")).to_be_visible()
    # A banner that comes or goes above the list does not move it either.
    await panel.page.route("**/api/ping", lambda route: route.abort())
    await expect(panel.main).to_contain_text("The server is not answering")
    assert await close.bounding_box() == place
    await panel.page.unroute("**/api/ping")
    await expect(panel.main).not_to_contain_text("The server is not answering")
    assert await close.bounding_box() == place
    panel.excuse("net::ERR_FAILED")

    await click_again(panel)
    await expect(panel.dialog).to_contain_text(re.compile(f"alice with default.*hers.*cancels 1 .*{hers['id'][-8:]}"))
    later = await alice.start(FOR_EVER, contextId="hers")
    await panel.button("Close context", panel.dialog).click()
    await expect(panel.dialog).to_contain_text(re.compile(f"More work has started.*cancels 2 .*{later['id'][-8:]}"))
    assert state(await alice.get(hers)) == "WORKING"
    await panel.submit("Close context")
    await expect(panel.row("from-bob")).to_be_visible()
    assert (state(await alice.get(later)), state(await bob.get(his))) == ("CANCELED", "WORKING")
    await bob.cancel(his)


async def test_every_way_to_take_access_away_names_the_work_that_it_cancels(panel, server, api):
    await api.post("agents", name="busy", settings={"executor": PUPPET})
    carol = Peer(server, "busy", (await api.post("peers", name="carol", agents=["busy"]))["token"])
    task = await carol.start(FOR_EVER)

    async def is_named():
        await expect(panel.dialog).to_contain_text(re.compile(f"cancels 1 .*{task['id'][-8:]}.*carol with busy"))

    await panel.open("peers")
    await panel.button("Revoke", panel.row("carol")).click()
    await is_named()
    await panel.submit("Cancel")
    await panel.button("Edit", panel.row("carol")).click()
    await panel.field("busy", panel.dialog).uncheck()
    await is_named()
    await panel.open("agents/busy/settings")
    await panel.button("Delete").click()
    await is_named()
    await panel.submit("Cancel")
    await panel.field("carol").uncheck()
    await panel.button("Save").click()
    await is_named()
    assert (await settings_of(api, "agents", "busy"))["trustedPeers"] == ["carol"]
    await panel.submit("Cancel")
    await panel.page.route("**/api/tasks?*", lambda route: route.abort(), times=3)
    panel.excuse("net::ERR_FAILED")
    await panel.button("Save").click()
    await expect(panel.dialog).to_contain_text("cannot be listed just now")
    await panel.submit("Save")
    assert (await settings_of(api, "agents", "busy"))["trustedPeers"] == []


async def test_disabling_names_the_queued_work_and_a_second_click_does_not_undo_it(panel, server, api):
    await api.post("agents", name="queued", settings={"executor": PUPPET, "trustedPeers": ["alice"]})
    alice = server.peer("alice", "queued")
    running = await alice.start(FOR_EVER, contextId="one")
    queued = await alice.start(FOR_EVER, contextId="one")
    await panel.open("agents/queued/settings")
    await panel.field("Enabled").wait_for(state="attached")
    await panel.unfold()
    await panel.field("Enabled").uncheck()
    for way in ("Save", "Disable"):
        await panel.button(way).click()
        await expect(panel.dialog).to_contain_text(re.compile(f"Disable queued.*cancels 1 .*{queued['id'][-8:]}"))
        await panel.submit("Cancel")
    await panel.button("Discard").click()
    for task in (queued, running):
        await alice.cancel(task)
    await panel.page.reload()

    await panel.button("Disable").wait_for()
    await panel.page.evaluate(_CLICK_WHEN_RENAMED)
    await panel.button("Disable").click()
    assert await panel.page.evaluate("window.wasTaken") is False
    assert (await settings_of(api, "agents", "queued"))["enabled"] is False


async def test_only_shortening_retention_asks_first(panel, server, api):
    async def saved():
        return (await api.get("settings"))["settings"]["retentionDays"]

    await server.peer().send(steps())
    ended = (await api.get("tasks", state="completed,canceled,failed"))["total"]
    await panel.open("settings")
    days = panel.field("Days to keep ended tasks")
    await days.fill("0.00000001")
    await panel.field("Days to keep the audit trail").fill("90")
    await panel.button("Save").click()
    await expect(panel.dialog).to_contain_text(re.compile(f"Now that is {ended} task.*audit trail older than 90"))
    await panel.submit("Cancel")
    assert await saved() == 0
    await days.fill("30")
    await panel.button("Save").click()
    await panel.submit("Save and delete")
    await days.fill("60")
    await panel.button("Save").click()
    await expect(panel.button("Discard")).to_have_count(0)
    assert await saved() == 60


async def test_a_form_left_unsaved_gives_no_access_back_and_shows_a_conflict(panel, api):
    async def edit(**settings):
        await api.call("PATCH", "agents/shared", settings=settings)

    await api.post("agents", name="shared", settings={"executor": "echo", "trustedPeers": ["alice"]})
    await panel.open("agents/shared/settings")
    await panel.field("bob").check()
    await panel.field("Display name").fill("Mine")
    await panel.field("Description").fill("My words")
    await panel.open("peers")
    await edit(trustedPeers=[], card={"name": "Theirs", "description": "Their words"})
    await panel.open("agents/shared/settings")
    await expect(panel.field("alice")).not_to_be_checked()
    conflicts = panel.main.get_by_role("alert")
    await expect(conflicts).to_contain_text([re.compile("Display name was also changed.*Theirs"), "Their words"])
    await expect(panel.button("Save")).to_be_disabled()
    await panel.button("Keep mine", conflicts.first).click()
    await panel.button("Use the saved value").click()
    await expect(panel.field("Description")).to_have_value("Their words")

    # An edit that the page has not heard of yet is caught by the server.
    async def overtake(route):
        await edit(trustedPeers=["alice"])
        await route.continue_()

    await panel.page.route("**/api/agents/shared", overtake, times=1)
    await panel.button("Save").click()
    await expect(conflicts).to_contain_text("agents.shared.trustedPeers changed since you read it")
    panel.excuse(409)
    await panel.button("Save").click()
    await expect(panel.button("Discard")).to_have_count(0)
    saved = await settings_of(api, "agents", "shared")
    assert saved["trustedPeers"] == ["alice", "bob"]
    assert (saved["card"]["name"], saved["card"]["description"]) == ("Mine", "Their words")


@pytest.mark.thorough
async def test_a_dialog_shows_a_conflict_too(panel, api):
    await panel.open("peers")
    await panel.button("Edit", panel.row("bob")).click()
    await panel.field("Cost per month", panel.dialog).fill("5")
    await api.call("PATCH", "peers/bob", settings={"budget": {"costPerMonth": 7, "tokensPerDay": 9}})
    await panel.button("Keep mine", panel.dialog).click()
    await panel.submit("Save")
    assert (await settings_of(api, "peers", "bob"))["budget"] == {"tokensPerDay": 9, "costPerMonth": 5}


@pytest.mark.parametrize(
    "route", ["agents/echo", "peers/bob", "remotes/gone", "providers/gone", "entries/service/gone", "settings"]
)
async def test_every_edit_is_refused_if_what_it_expects_has_changed(server, api, route):
    before = (server.home / "config.yaml").read_text()
    with pytest.raises(Denied, match="changed since you read it") as refusal:
        await api.call("PATCH", route, settings={"enabled": False}, expected={"enabled": False})
    assert refusal.value.status == 409 and (server.home / "config.yaml").read_text() == before


async def test_escape_and_back_keep_a_filled_form_and_a_token(panel):
    async def survives(hint):
        for _ in range(3):  # a browser lets a page refuse only the first
            await panel.page.keyboard.press("Escape")
        await expect(panel.dialog).to_contain_text(hint)
        await panel.page.go_back()
        await panel.page.evaluate("document.querySelector('dialog').close()")  # as a phone's Back button does
        await expect(panel.dialog).to_be_visible()
        assert await panel.page.evaluate("!dispatchEvent(new Event('beforeunload', {cancelable: true}))")

    for route in ("audit", "agents", "peers"):
        await panel.open(route)
    await panel.button("Add peer").click()
    await panel.page.keyboard.press("Escape")
    await expect(panel.dialog).to_have_count(0)
    await panel.button("Add peer").click()
    await panel.dialog.get_by_role("textbox").first.fill("keeper")
    await survives("What you typed is still here")
    await panel.button("Add peer", panel.dialog).click()
    await expect(panel.dialog).to_contain_text("Token for keeper")
    await survives("This is shown only once")
    await panel.submit("Done")
    assert await panel.page.evaluate("dispatchEvent(new Event('beforeunload', {cancelable: true}))")
