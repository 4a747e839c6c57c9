"""The manual's links lead somewhere, and the tutorial's commands print what it shows."""

import asyncio
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.dsh.support import needs_jail
from tests.support import git_server
from tests.support.server import ROOT, Server

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
TUTORIAL = ROOT / "docs/tutorial.md"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def prose(page):
    return FENCE.sub("", page.read_text())


def blocks(page, language):
    return [text for found, text in FENCE.findall(page.read_text()) if found == language]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each relative link, as a file and an anchor."""
    found = [link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def exists(path, anchor):
    return path.exists() and (not anchor or anchor in anchors(path))


def test_every_link_leads_to_a_file_and_a_heading():
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [f"{page}: {path}#{anchor}" for page, path, anchor in found if not exists(path, anchor)] == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/**/*.md")) - {path for path, _ in links(contents)} == {contents}


def test_every_page_that_the_code_names_exists():
    files = [
        file
        for folder in ("src", "examples")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in {".py", ".js", ".mjs", ".yaml", ".yml", ".sql", ".html"}
    ]
    named = re.compile(r"(?<![\w/])(docs/[\w/-]+\.\w+)(?:#([\w-]+))?")
    found = [(file, *match) for file in files for match in named.findall(file.read_text())]
    assert found
    assert [f"{file}: {path}#{anchor}" for file, path, anchor in found if not exists(ROOT / path, anchor)] == []


def exchanges(page):
    """Each command of a page's `console` blocks, with the output that is shown for it."""
    exchange = re.compile(r"^\$ ((?:.*\n)(?:    .*\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)
    return [found for block in blocks(page, "console") for found in exchange.findall(block)]


def matches(shown, printed):
    """`…` stands for any text."""
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL)


def test_the_readmes_show_an_exchange_of_the_tutorial():
    english, chinese = exchanges(ROOT / "README.md"), exchanges(ROOT / "README.zh-CN.md")
    assert english and english == chinese
    assert set(english) <= set(exchanges(TUTORIAL))


def test_the_tutorial_has_the_same_commands_in_both_languages():
    assert FENCE.findall((ROOT / "docs/tutorial.zh-CN.md").read_text()) == FENCE.findall(TUTORIAL.read_text())


@needs_jail
@pytest.mark.skipif(not all(map(shutil.which, ("curl", "git"))), reason="needs curl and git")
async def test_the_tutorial_runs_as_it_is_shown(tmp_path, model):
    (serve, greeting), *steps = exchanges(TUTORIAL)
    async with Server(tmp_path, arguments=serve.split()[2:]) as server:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = server.env | git_server.ENV | {"PATH": path, "DSH_A2A_HOME": str(server.home)}

        def here(text):
            return text.replace("http://127.0.0.1:9900", server.url).replace("~/.local/share/dsh-a2a", str(server.home))

        async def run(command):
            process = await asyncio.create_subprocess_shell(
                here(command), env=env, cwd=tmp_path, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
            )
            printed = (await process.communicate())[0].decode()
            assert process.returncode == 0, printed
            return printed

        assert matches(here(greeting), server.output), server.output
        for command, shown in steps:
            printed = await run(command)
            assert matches(shown, printed), f"$ {command}{printed}"
            if "peer add" in command:
                env["TOKEN"] = re.search(r"a2a_\S+", printed)[0]

        await server.stop()
        yaml, file = YAML(), server.home / "config.yaml"
        assert len(file.read_text().splitlines()) < 25
        config = yaml.load(file)
        edit = yaml.load(blocks(TUTORIAL, "yaml")[0].replace("http://127.0.0.1:8000", model.url))
        config["providers"] = edit["providers"]
        config["agents"]["default"].update(edit["agents"]["default"])
        yaml.dump(config, file)
        server.arguments = []
        await server.start()
        for command in blocks(TUTORIAL, "sh")[-1].splitlines():
            await run(command)
        request = model.calls("What is in note.txt?")[-1]
        assert request.body["model"] == "qwen3"
        assert "What did I say first?" in request.text
        assert "Run the test with" in model.calls("Fix the failing test")[-1].text
