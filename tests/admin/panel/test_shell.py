"""What holds on every page: signing in, the keyboard, small screens, both languages, and a server that goes away."""

import re

import pytest
from playwright.async_api import expect

from dsh_a2a.admin.listener import PANEL
from tests.admin.panel.support import CONFIG, Panel, settings_of
from tests.support.puppet import steps
from tests.support.server import Server

SECTIONS = ["overview", "agents", "peers", "remotes", "tasks", "contexts", "usage", "audit", "settings", "guide"]
SECTIONS += ["repositories", "services", "mcpServers"]


async def test_a_link_signs_in_once_and_open_tabs_share_the_session_until_one_signs_out(browser, server, api):
    async with Panel(browser, server) as panel:
        status, printed, _ = await server.cli("panel", "--no-browser")
        assert status == 0
        await panel.page.goto(link := printed.split()[-1])
        await panel.region("Health").wait_for()
        assert panel.page.url == f"{panel.url}/#/"
        other = await panel.context.new_page()
        await other.goto(f"{panel.url}/#/peers")
        await expect(other.get_by_role("main")).to_contain_text("alice")
        await panel.page.close()
        token = await other.evaluate("sessionStorage.getItem('token')")

        # In one step, since the page's own next request also finds the session gone and takes the menu away.
        await other.evaluate("sessionStorage.setItem('token', 'expired'); location.hash = '#/agents'")
        await expect(other.get_by_role("main")).to_contain_text("dsh-a2a panel")
        await other.goto(link)
        await expect(other.get_by_role("alert")).to_contain_text("has been used")

        await other.evaluate("(token) => { sessionStorage.setItem('token', token); location.hash = '#/peers' }", token)
        third = await panel.context.new_page()
        await third.goto(f"{panel.url}/#/agents")
        await panel.button("Sign out", third).click()
        for tab in (third, other):
            await expect(tab.get_by_role("main")).to_contain_text("Sign in from your terminal")
        async with api.request("GET", "/api/peers", {"Authorization": f"Bearer {token}"}) as response:
            assert response.status == 401
        panel.excuse(401)
        assert panel.take_faults() == []


async def test_the_keyboard_alone_adds_a_peer(panel, api):
    keys, focused = panel.page.keyboard, panel.page.locator(":focus")

    async def tab_to(text):
        for _ in range(30):
            await keys.press("Tab")
            if await panel.page.evaluate("document.activeElement.textContent") == text:
                return
        raise AssertionError(f"Tab never reaches {text}")

    await tab_to("Peers")
    await keys.press("Enter")
    await expect(panel.main).to_be_focused()
    await tab_to("Add peer")
    await keys.press("Enter")
    await expect(panel.field("Name", panel.dialog)).to_be_focused()
    await keys.type("typist")
    for key in ("Tab", "Space", "Enter"):
        await keys.press(key)
    await expect(panel.dialog).to_contain_text("Token for typist")
    await tab_to("Done")
    await keys.press("Enter")
    await expect(panel.dialog).to_have_count(0)
    await expect(focused).to_have_text("Add peer")
    assert (await settings_of(api, "agents", "echo"))["trustedPeers"] == ["alice", "typist"]


_STICKING_OUT = """[...document.querySelectorAll('main *, dialog, dialog *')]
  .filter((each) => each.checkVisibility() && each.getBoundingClientRect().right > innerWidth)
  .map((each) => each.outerHTML.slice(0, 100))
  .concat(document.documentElement.scrollWidth > innerWidth ? ['the page'] : [])"""
_UNNAMED = """[...document.querySelectorAll('button, a, input, select, textarea')]
  .filter((each) => !(each.ariaLabel || each.labels?.length || (each.matches('button, a') && each.textContent)))
  .map((each) => each.outerHTML)"""


async def test_every_page_fits_a_phone_in_both_languages(panel, server, api):
    long = "w" * 64
    await api.post("peers", name=long)
    await api.post("agents", name=long, settings={"executor": "echo", "card": {"description": long * 3}})
    await api.post("remotes", name=long, settings={"url": f"{server.url}/{long * 2}"}, agents=[long])
    task = await server.peer().start(steps(["say", long * 3], ["approve", long, {long: long * 3}]), contextId=long)
    await server.peer().wait(task, "AUTH_REQUIRED")
    routes = [*SECTIONS, f"tasks/{task['id']}", *(f"agents/{long}/{tab}" for tab in ("", "console", "settings"))]
    await panel.page.set_viewport_size({"width": 360, "height": 640})
    for menu, language, first in (("Menu", "中文", "概览"), ("菜单", "English", "Overview")):
        await panel.button(menu, panel.page).click()
        await panel.button(language, panel.page).click()
        await panel.page.get_by_role("link", name=first).first.click()
        for route in routes:
            await panel.open(route)
            await panel.unfold()
            assert await panel.page.evaluate(_STICKING_OUT) == [], route
            assert await panel.page.evaluate(_UNNAMED) == [], route
    await panel.open("agents")
    await panel.button("New agent").click()
    await panel.field("Executor", panel.dialog).select_option("")
    await panel.unfold()
    assert await panel.page.evaluate(_STICKING_OUT) == []


async def test_both_languages_have_every_text(panel):
    catalogs = await panel.page.evaluate("import('/core/text.js').then((module) => module.CATALOGS)")
    en, zh = ({key: set(re.findall(r"\{(\w+)", text)) for key, text in catalogs[code].items()} for code in ("en", "zh"))
    assert en == zh
    used = {key for path in PANEL.rglob("*.js") for key in re.findall(r"\bt\('([^']+)'", path.read_text())}
    assert len(used) > 200 and used - set(en) == set()


async def test_language_and_theme_follow_the_browser_until_chosen(browser, server):
    async with Panel(browser, server, locale="zh-CN", color_scheme="dark") as panel:
        await panel.sign_in()
        body, title = panel.page.locator("body"), panel.page.get_by_role("heading", level=1)
        await expect(title).to_have_text("概览")
        await expect(body).to_have_css("background-color", "rgb(14, 16, 21)")
        await panel.button("浅色", panel.page).click()
        await panel.button("English", panel.page).click()
        await panel.page.reload()
        await expect(title).to_have_text("Overview")
        await expect(body).to_have_css("background-color", "rgb(246, 247, 249)")
        assert panel.take_faults() == []


async def test_a_missing_thing_says_so(panel):
    for route in ("nowhere", "agents/nobody", "agents/%zz", "tasks/nothing"):
        await panel.open(route)
        await expect(panel.main).to_contain_text("Not found")
    await panel.open("overview")
    panel.excuse(404)


@pytest.mark.thorough
async def test_typing_outlasts_a_restart_and_a_broken_config_is_reported(browser, tmp_path, kept_port):
    config = CONFIG | {"adminListen": f"127.0.0.1:{kept_port}"}
    async with Server(tmp_path, config) as server, Panel(browser, server) as panel:
        await panel.sign_in()
        await panel.open("agents/echo/settings")
        await panel.field("Display name").fill("Half a na")
        await server.stop(kill=True)
        await expect(panel.main).to_contain_text("The server is not answering")
        await panel.page.keyboard.press("Enter")
        await expect(panel.main).to_contain_text("Check that dsh-a2a serve is running")
        await server.start()
        await expect(panel.main).not_to_contain_text("The server is not answering")
        await panel.page.keyboard.type("me\n")
        await expect(panel.page.get_by_role("heading", level=1)).to_have_text("Half a name")

        server.configure(server.config | {"agents": {"keyless": {}}})
        await panel.open("overview")
        await expect(panel.main).to_contain_text("Until DEEPSEEK_API_KEY is set, these agents take no task: keyless.")
        server.configure(server.config | {"maxRuntime": 1})
        await expect(panel.main.get_by_role("alert")).to_contain_text("Did you mean maxRuntimes?")
        panel.excuse("net::ERR_")
        assert panel.take_faults() == []
