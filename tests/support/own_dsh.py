"""DSH as its user runs it: outside any jail, and with one of its own profiles."""

import json

from dsh_a2a.dsh.profile.install import UPLOADS, executable
from dsh_a2a.dsh.profile.user_profile import MCP_ROW
from tests.support.model import CACHE

OWN_DSH_ENV = {"DSH_TELEMETRY_DISABLED": "1", "PKG_NATIVE_CACHE_PATH": str(CACHE / "web-natives")}
# They cost seconds to start, and a chat command uses none of them.
_UNUSED = (MCP_ROW, "office-to-pdf", "ui-sidebar-documentpreview", "ui-sidebar-terminal", "ui-trajectory")


def web_command(folder, *rows):
    """Starts the web profile with its uploads off, and with `rows` as a patch."""
    patch = folder / "private.yml"
    patch.write_text(json.dumps([*({"id": row, "disabled": True} for row in (*UPLOADS, *_UNUSED)), *rows]))
    return [executable(), "--profile", "web", "--patch", patch]
