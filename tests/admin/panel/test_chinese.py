"""The server's own messages as an operator reads them in Chinese, each at the field that it is about."""

import re

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import Panel


@pytest.fixture(scope="module")
async def tab(browser, server):
    async with Panel(browser, server, locale="zh-CN") as panel:
        await panel.sign_in()
        yield panel


async def refused(panel, action, path, problem):
    await panel.button(action, panel.dialog).click()
    await expect(panel.dialog.locator(f'[data-path="{path}"] > .problem')).to_contain_text(problem)
    await expect(panel.dialog.get_by_role("alert")).to_have_text("尚未保存。请修正标出的字段。")


async def test_a_name_is_refused_at_its_field_and_a_free_one_is_offered(panel, server):
    panel.excuse(400, 409)
    await panel.open("peers")
    await panel.button("添加调用方").click()
    name = panel.field("名称", panel.dialog)
    for typed, problem in (
        ("a.b", "名称由 1 到 64 个"),
        ("sk-" + "aB3x" * 9, "请换一个"),
        ("ALICE", "只有大小写不同"),
        ("alice", re.compile("^[^.]*alice[^.]*。$")),
    ):
        await name.fill(typed)
        await refused(panel, "添加调用方", "name", problem)
    for typed, offered in (("Älice", "alice-2"), ("！？", "peer"), ("财务部", "cai-wu-bu")):
        await name.fill(typed)
        await panel.button(f"使用 {offered}", panel.dialog).click()
        await expect(name).to_have_value(offered)

    (folder := server.home / "workspaces/echo/cai-wu-bu/notes").mkdir(parents=True)
    await panel.button("添加调用方", panel.dialog).click()
    await expect(panel.dialog.get_by_role("listitem")).to_have_text([f"文件夹 {folder.parent} 及其中的所有文件"])


async def test_a_tasks_row_has_its_cause(panel, server, api):
    await api.post("agents", name="brief", settings={"executor": "echo", "trustedPeers": ["bob"], "maxContextTurns": 1})
    bob = server.peer("bob", "brief")
    await bob.send("two", contextId=(await bob.send("one"))["contextId"])
    await panel.open("tasks")
    await expect(panel.row("two")).to_contain_text("已达到 1 条消息的上限")


async def test_a_mistake_is_shown_at_its_own_field_and_at_no_other(panel, server):
    panel.excuse(400)
    await panel.open("agents")
    await panel.button("新建智能体").click()
    await panel.field("名称", panel.dialog).fill("poet")
    await panel.field("技能目录", panel.dialog).fill("/no/such/folder")
    await refused(panel, "创建", "skillDirs", "/no/such/folder 处没有文件夹")
    await panel.button("取消", panel.dialog).click()
    await panel.open("remotes")
    await panel.button("添加远端").click()
    await panel.field("URL", panel.dialog).fill("nowhere")
    await refused(panel, "预览卡片", "url", "请填写完整的 http")
    await panel.button("取消", panel.dialog).click()
    await panel.open("settings")
    await panel.button("设置密钥").click()
    await refused(panel, "保存", "value", "不能为空")
    await panel.button("取消", panel.dialog).click()

    config = server.config
    server.configure(config | {"peers": config["peers"] | {"eve": {"tokenEnv": "A2A_ADMIN_TOKEN"}}})
    await panel.open("overview")
    await expect(panel.main).to_contain_text("peers.eve.tokenEnv: 这是管理令牌")
    await panel.button("English", panel.page).click()
    await expect(panel.main).to_contain_text("peers.eve.tokenEnv: That is the admin token")
    await panel.button("中文", panel.page).click()
    await panel.open("settings")
    await panel.button("添加提供方").click()
    await panel.field("名称", panel.dialog).fill("local")
    await panel.field("基础 URL", panel.dialog).fill("localhost")
    await panel.button("保存", panel.dialog).click()
    await expect(panel.dialog.locator(".problem")).to_have_text([re.compile("^请填写完整的 http")])
    await expect(panel.dialog.get_by_role("alert")).to_contain_text("不在此表单内的错误：\npeers.eve.tokenEnv")
    await expect(panel.dialog).not_to_contain_text("config.yaml")
    server.configure(config)
