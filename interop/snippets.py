"""The programs that the panel offers a peer's team: each framework's caller, with what makes it run by itself.

`python -m interop.snippets` writes them into the panel. The suite runs each one, as part of the case `send`.
"""

import json
from pathlib import Path

from interop.catalog import FRAMEWORKS, Caller
from interop.environments import SOURCES

MODULE = Path(__file__).parents[1] / "src/dsh_a2a/admin/panel/pages/snippet-programs.js"
URL = "AGENT_URL"  # the panel puts the agent's URL in its place, as a string

_TITLES = {"litellm": "LiteLLM", "python-1": "Python SDK 1.x", "js": "JavaScript SDK"}
_NEED_0_3 = ("crewai", "strands", "agno", "litellm", "pydantic-ai", "python-0.3")
_PYTHON = """\
# pip install {packages}
# A2A_TOKEN=... python call_agent.py "Hello"
import asyncio
import os
import sys

{caller}

async def main():
    async for text, files in chat({url}, os.environ["A2A_TOKEN"], sys.argv[1:]):
        print(text)


asyncio.run(main())
"""
_JAVASCRIPT = """\
// npm install {packages}
// A2A_TOKEN=... node call_agent.mjs "Hello"
{caller}
for await (const [text] of chat({url}, process.env.A2A_TOKEN, process.argv.slice(2), {{}})) {{
  console.log(text);
}}
"""


def program(name):
    if name == "js":
        version = json.loads((SOURCES / "js/package.json").read_text())["dependencies"]["@a2a-js/sdk"]
        caller = (SOURCES / "js/caller.mjs").read_text()
        return _JAVASCRIPT.format(packages=f"@a2a-js/sdk@{version}", caller=caller, url=URL)
    packages = " ".join(f'"{pin}"' for pin in (SOURCES / name / "requirements.txt").read_text().split())
    return _PYTHON.format(packages=packages, caller=(SOURCES / name / "caller.py").read_text(), url=URL)


def module():
    programs = [
        {"title": _TITLES.get(name, row.title), "needs03": name in _NEED_0_3, "lines": program(name).splitlines()}
        for name, (row, *_) in FRAMEWORKS.items()
        if isinstance(row, Caller)
    ]
    note = "// Written by `python -m interop.snippets` from the callers that the interop suite runs. Edit those."
    return f"{note}\n\nexport default {json.dumps(programs, indent=2)}\n"


if __name__ == "__main__":
    MODULE.write_text(module())
