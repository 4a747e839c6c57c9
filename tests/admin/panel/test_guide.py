"""An empty install, from the overview to another team's first call."""

import asyncio
import json
import os
import shutil
import subprocess

import pytest
from playwright.async_api import expect

from tests.admin.panel.support import Panel, settings_of
from tests.admin.support import Api
from tests.support.model import KEY
from tests.support.server import Server, answer


async def test_the_guide_leads_from_nothing_to_an_answer(browser, model, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not on PATH")
    env = {"DSH_A2A_CACHE": model.env["DSH_A2A_CACHE"]}
    async with Server(tmp_path, {"agents": {}, "peers": {}}, env=env) as server, Panel(browser, server) as panel:
        await panel.sign_in()
        await panel.main.get_by_role("link", name="Get started").click()
        step = panel.main.locator("[aria-current=step]")

        await panel.button("Test").click()
        await expect(step).to_contain_text("DEEPSEEK_API_KEY is not set")
        await panel.field("API key").fill("sk-typed-for-deepseek")
        await expect(panel.button("Save the key and test")).to_be_visible()
        await panel.button("Add provider").click()
        await panel.field("Service", panel.dialog).select_option("Ollama")
        await expect(panel.field("Name", panel.dialog)).to_have_value("ollama")
        await panel.field("Base URL", panel.dialog).fill(f"{model.url}/v1")
        await panel.field("API key", panel.dialog).fill(KEY)
        await panel.submit("Save")
        await expect(panel.field("Model provider")).to_have_value("ollama")
        await expect(panel.field("API key")).to_have_value("")
        await panel.field("Model").fill("deepseek-flash")  # the default's name, which must still be saved
        await panel.button("Test").click()
        await expect(step).to_contain_text("It reports tokens")
        await expect(step).to_contain_text("The model did not call the tool")
        await step.get_by_role("button", name="Continue").click()

        await panel.button("New agent").click()
        await panel.field("Name", panel.dialog).fill("代码审查")
        await panel.button("Use dai-ma-shen-cha", panel.dialog).click()
        await expect(panel.field("Display name", panel.dialog)).to_have_value("代码审查")
        await panel.submit("Create")
        saved = await settings_of(Api(server), "agents", "dai-ma-shen-cha")
        assert (saved["provider"], saved["model"], saved["card"]["name"]) == ("ollama", "deepseek-flash", "代码审查")

        await panel.page.reload()
        await panel.button("Add peer").click()
        await panel.field("Name", panel.dialog).fill("研发部 2")
        await panel.button("Use yan-fa-bu-2", panel.dialog).click()
        await panel.button("Add peer", panel.dialog).click()
        token = await panel.dialog.locator(".copyable code").first.text_content()
        await panel.submit("Done")

        await expect(step).to_contain_text("Waiting for the first call from yan-fa-bu-2")
        await expect(step).to_contain_text("This URL works only on this machine")
        await panel.field("Framework").select_option("Google ADK")
        await expect(step.locator("pre")).to_contain_text(f'chat("{server.url}/a2a/dai-ma-shen-cha", os.environ')
        await panel.field("Framework").select_option("curl")
        await panel.button("Copy: Snippet").click()
        snippet = await panel.clipboard()
        assert token not in snippet
        environment = {"PATH": os.environ["PATH"], "A2A_TOKEN": token}
        shell = await asyncio.create_subprocess_exec("sh", "-c", snippet, env=environment, stdout=subprocess.PIPE)
        assert answer(json.loads((await shell.communicate())[0])["result"]["task"]) == "ok"
        await expect(step).to_contain_text("yan-fa-bu-2 has called")

        await panel.open("peers")
        await panel.button("Snippet").click()
        await expect(panel.dialog.locator("pre")).to_have_text(snippet)
        await panel.submit("Done")
        await panel.open("overview")
        await expect(panel.main.get_by_role("link", name="Get started")).to_have_count(0)
        assert panel.take_faults() == []
