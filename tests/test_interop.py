"""The interop suite's own guarantees. The suite itself is run by `python -m interop`."""

import re
import socket
import sys

import pytest

from interop import environments, report, snippets
from interop.cases import expect, run_case
from interop.catalog import FRAMEWORKS, Caller, Limit


async def test_no_framework_starts_beside_another_network_interface(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    with pytest.raises(SystemExit, match="eth0"):
        async with environments.start(tmp_path, ["touch", "started"], tmp_path, {}) as process:
            await process.wait()
    assert not (tmp_path / "started").exists()


async def test_a_framework_inherits_no_variables_and_cannot_be_given_telemetry(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo")])
    monkeypatch.setenv("OPENAI_API_KEY", "the user's own")
    program = "import os; open('seen', 'w').write(f\"{os.getenv('OPENAI_API_KEY')} {os.getenv('AGNO_TELEMETRY')}\")"
    async with environments.start(tmp_path, [sys.executable, "-c", program], tmp_path, {"AGNO_TELEMETRY": "1"}) as run:
        await run.wait()
    assert (tmp_path / "seen").read_text() == "None false"


@pytest.mark.parametrize(
    ("problem", "source", "result"),
    [
        ("no files came", "text only", "cannot"),
        ("the card was refused", "text only", "fail"),
        ("no files came", "text and files", "fail"),
        ("", "text only", "pass"),
    ],
)
async def test_a_limit_excuses_only_its_own_symptom_while_the_source_has_it(tmp_path, problem, source, result):
    packages = tmp_path / "lib/python3/site-packages"
    packages.mkdir(parents=True)
    (packages / "client.py").write_text(source)

    async def case():
        expect(not problem, problem)

    limit = Limit(("file",), "no files", "It reads only text.", "client.py", "text only")
    assert (await run_case(case(), limit, tmp_path)).result == result


def test_the_panel_offers_the_callers_as_they_run():
    assert snippets.MODULE.read_text() == snippets.module(), "Run: python -m interop.snippets"


def test_the_page_shows_every_snippet_as_it_runs():
    page = report.PAGE.read_text()
    shown = dict(re.findall(r"<!-- interop/frameworks/(\S+) -->\n\n```\w+\n(.*?)```\n\n<!-- end -->", page, re.S))
    sources = [*environments.SOURCES.glob("*/*.py"), *environments.SOURCES.glob("*/*.mjs")]
    callers = [f"{name}/{row.file}" for name, rows in FRAMEWORKS.items() for row in rows if isinstance(row, Caller)]
    assert {*callers, *(str(each.relative_to(environments.SOURCES)) for each in sources)} <= set(shown)
    assert shown == {name: (environments.SOURCES / name).read_text() for name in shown}
