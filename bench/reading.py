"""The panel's page of a long conversation, measured in a browser: how soon it opens, and how smoothly it streams."""

import json
import shutil
import statistics

from playwright.async_api import async_playwright

from tests.admin.panel.support import BROWSER_ARGUMENTS, Panel
from tests.support.server import eventually

from . import servers
from .results import Figure
from .wire import require

STEPS, FEW_STEPS = 500, 5
CHUNKS = 200

_OPEN = """async ([id, steps]) => {
  const frame = () => new Promise(requestAnimationFrame)
  const began = performance.now()
  location.hash = `#/tasks/${id}`
  do await frame()
  while (document.querySelectorAll('.note .badge.good').length < steps)
  await frame()
  return performance.now() - began
}"""
# It reads only the last few entries, so that the measuring does not grow with the page.
_WATCH = r"""async () => {
  const turn = document.querySelector('.turn')
  const [delays, frames] = [new Map(), []]
  let last = await new Promise(requestAnimationFrame)
  for (let hasEnded = false; !hasEnded; ) {
    const now = await new Promise(requestAnimationFrame)
    frames.push(now - last)
    last = now
    hasEnded = turn.lastElementChild.textContent.includes('Completed')
    for (let entry = turn.lastElementChild, left = 10; entry && left--; entry = entry.previousElementSibling)
      for (const [, made] of entry.textContent.matchAll(/t(\d{13})/g))
        if (!delays.has(made)) delays.set(made, Date.now() - made)
  }
  return [[...delays.values()], frames]
}"""


async def _read(panel, target, steps, gate):
    alice = target.server.peer()

    async def has_taken_its_steps():
        return len((await alice.get(task))["history"]) > steps

    task = await alice.start(json.dumps([steps, str(gate)]))
    await eventually(has_taken_its_steps)
    await panel.open("audit")
    opened = await panel.page.evaluate(_OPEN, [task["id"], steps])
    watching = await panel.page.evaluate_handle(f"() => [({_WATCH})()]")
    gate.touch()
    delays, frames = await watching.evaluate("([result]) => result")
    require(len(delays) == CHUNKS, f"all {CHUNKS} chunks on the page", len(delays))
    return opened, statistics.median(delays), max(frames)


async def conversation(kind, options):
    figures = {"reading-open": [], "reading-delay": [], "reading-frame": []}
    async with servers.ours({"executor": "bench.agents.ours:long_work"}) as target, async_playwright() as playwright:
        chromium = shutil.which("chromium-headless-shell")
        browser = await playwright.chromium.launch(executable_path=chromium, args=BROWSER_ARGUMENTS)
        async with Panel(browser, target.server) as panel:
            await panel.sign_in()
            for run in range(options.runs):
                short, long = [await _read(panel, target, n, target.folder / f"{run}-{n}") for n in (FEW_STEPS, STEPS)]
                for runs, value, base in zip(figures.values(), long, short, strict=True):
                    runs.append(Figure(value, base=base))
        await browser.close()
    return figures
