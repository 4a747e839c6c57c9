"""The server's own messages, as an operator reads them in Chinese."""

import pytest

from tests.admin.panel.support import Panel


@pytest.fixture(scope="module")
async def tab(browser, server):
    async with Panel(browser, server, locale="zh-CN") as panel:
        await panel.sign_in()
        yield panel


async def test_a_refusal_is_translated(panel):
    refused = "import('/core/api.js').then((api) => api.call('GET', 'nowhere')).catch((error) => error.message)"
    assert (await panel.page.evaluate(refused)).startswith("没有这个路由")
    panel.excuse(404)
