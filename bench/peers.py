"""Installs the other servers from the package registries, into a folder that git ignores."""

import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent / ".peers"
PYTHON = FOLDER / "python/bin/python"
JS_AGENT = FOLDER / "js/agent.mjs"

SDK_VERSION, JS_VERSION, FASTA2A_VERSION = "1.3.0", "1.3.0", "2.1.1"
_PYTHON_PACKAGES = [
    f"a2a-sdk[grpc,http-server,postgresql,sqlite]=={SDK_VERSION}",
    f"fasta2a=={FASTA2A_VERSION}",
    *("uvicorn", "uvloop", "httptools"),
]
_JS_PACKAGES = [f"@a2a-js/sdk@{JS_VERSION}", "express@5"]


def install_python():
    folder = FOLDER / "python"
    _install(folder, _PYTHON_PACKAGES, [sys.executable, "-m", "venv", folder], [PYTHON, "-m", "pip", "install", "-q"])


def install_js():
    if not shutil.which("npm"):
        sys.exit("The JavaScript SDK needs Node.js and npm. Install them, or leave `js` out of --servers.")
    folder = JS_AGENT.parent
    _install(folder, _JS_PACKAGES, ["npm", "install", "--silent", "--no-package-lock", "--prefix", folder])
    shutil.copy(Path(__file__).parent / "agents/js_sdk.mjs", JS_AGENT)


def _install(folder, packages, *commands):
    """The last command is given the packages."""
    receipt, wanted = folder / "installed.txt", "\n".join(packages)
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {', '.join(packages)}", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for command in (*commands[:-1], [*commands[-1], *packages]):
        subprocess.run(command, check=True)
    receipt.write_text(wanted)
