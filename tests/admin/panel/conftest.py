import shutil
import socket

import pytest
from playwright.async_api import async_playwright, expect

from tests.admin.panel.support import BROWSER_ARGUMENTS, CONFIG, PATIENCE_MS, Panel
from tests.admin.support import Api
from tests.support.server import Server

expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="session")
async def browser():
    if not (chromium := shutil.which("chromium-headless-shell")):  # it starts sooner than the whole browser
        pytest.skip("chromium-headless-shell is not on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=BROWSER_ARGUMENTS)
        yield browser
        await browser.close()


@pytest.fixture(scope="module")
async def server(browser, model, tmp_path_factory):
    async with Server(tmp_path_factory.mktemp("panel"), CONFIG, env=model.env) as server:
        yield server


@pytest.fixture
def kept_port():
    """Bound and not listening: a server can use it, and no other test is given it while that server is down."""
    with socket.socket() as keeper:
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        yield keeper.getsockname()[1]


@pytest.fixture
def api(server):
    return Api(server)


@pytest.fixture(scope="module")
async def tab(browser, server):
    async with Panel(browser, server) as panel:
        await panel.sign_in()
        yield panel


@pytest.fixture
async def panel(tab):
    """The module's tab. A test fails if the page logs an error or asks another origin for anything."""
    await tab.reset()
    yield tab
    assert tab.take_faults() == []
