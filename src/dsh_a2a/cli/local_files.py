"""A folder of the user's own, for the files that `send` and `mcp` exchange with remotes."""

import sys
from pathlib import Path

from dsh_a2a.sandbox.file_access import FileAccess, WindowsFolder


def access_to(folder: Path) -> FileAccess:
    if sys.platform == "win32":
        return WindowsFolder(folder)
    from dsh_a2a.sandbox.workspace import Workspace

    return Workspace(folder)
