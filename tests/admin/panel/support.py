"""The panel in a browser, found by the roles and words that an operator sees."""

import re

from playwright.async_api import expect

from tests.admin.support import Api
from tests.support.puppet import PUPPET

PATIENCE_MS = 30_000
BROWSER_ARGUMENTS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"),
]
DESKTOP = {"width": 1280, "height": 800}
CONFIG = {
    "agents": {
        "default": {"executor": PUPPET, "push": {"allowHosts": ["127.0.0.1"]}},
        "echo": {"executor": "echo", "trustedPeers": ["alice"]},
    }
}
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b> &amp;'


class Panel:
    def __init__(self, browser, server, **options):
        self.browser, self.server, self.options = browser, server, options
        self.url = server.addresses["adminUrl"]
        self.faults, self.excused = [], []

    async def __aenter__(self):
        options = {"viewport": DESKTOP, "locale": "en-US", "reduced_motion": "reduce"} | self.options
        self.context = await self.browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        self.context.set_default_timeout(PATIENCE_MS)
        self.context.on("console", lambda line: line.type in ("error", "warning") and self.faults.append(line.text))
        self.context.on("weberror", lambda failure: self.faults.append(failure.error.stack))
        self.context.on("request", self._check_origin)
        self.page = await self.context.new_page()
        self.main, self.dialog = self.page.get_by_role("main"), self.page.get_by_role("dialog")
        return self

    async def __aexit__(self, *_):
        await self.context.close()

    def _check_origin(self, request):
        if not request.url.startswith(f"{self.url}/"):
            self.faults.append(f"A request to {request.url}")

    def take_faults(self):
        expected = [re.compile(f"Failed to load resource: .*{cause}") for cause in self.excused]
        faults = [fault for fault in self.faults if not any(each.match(fault) for each in expected)]
        self.faults, self.excused = [], []
        return faults

    def excuse(self, *causes):
        """The browser logs each request that fails. These are the statuses or network errors that a test provoked."""
        self.excused += causes

    async def sign_in(self):
        link = (await Api(self.server).post("codes"))["url"]
        await self.page.goto(link)
        await self.main.locator(".stats").wait_for()
        return link

    async def reset(self):
        if self.page.viewport_size != DESKTOP:
            await self.page.set_viewport_size(DESKTOP)
        await self.page.evaluate(_CLOSE_DIALOG)

    async def open(self, route):
        """Returns once the page has its data."""
        await self.look_away()
        await self.page.evaluate(_CLOSE_DIALOG)
        await self.page.evaluate(_OPEN, f"#/{route}")

    async def look_away(self):
        """No row comes, goes or moves in a list while the pointer is in it."""
        await self.page.mouse.move(0, 0)

    def button(self, name, within=None):
        return (within or self.main).get_by_role("button", name=name, exact=True)

    def field(self, label, within=None):
        return (within or self.main).get_by_label(label, exact=True)

    def row(self, text):
        return self.main.get_by_role("row").filter(has_text=text)

    def region(self, name):
        return self.main.get_by_role("region", name=name, exact=True)

    async def submit(self, action):
        """Presses a button of the dialog, which must then close."""
        await self.button(action, self.dialog).click()
        await expect(self.dialog).to_have_count(0)
        await self.look_away()

    async def unfold(self):
        await self.page.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")

    async def clipboard(self):
        return await self.page.evaluate("navigator.clipboard.readText()")


_CLOSE_DIALOG = "document.querySelector('dialog footer .row.end button')?.click()"
_OPEN = """async (hash) => {
  if (location.hash !== hash) {
    location.hash = hash
    await new Promise((resolve) => addEventListener('hashchange', resolve, { once: true }))
  }
  do await new Promise((resolve) => setTimeout(resolve, 5))
  while (document.querySelector('.skeleton'))
}"""


async def settings_of(api, section, name):
    """An agent's, peer's or remote's settings, or None if there is none of that name."""
    return next((each["settings"] for each in (await api.get(section))[section] if each["name"] == name), None)
