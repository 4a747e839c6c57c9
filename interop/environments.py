"""Each framework's own environment, and the isolation that its code runs in.

Only installing reaches a network. A framework's process is started by `start` alone, which refuses to start one unless
loopback is the only interface, and gives it a fresh set of variables that turn its telemetry off.
"""

import asyncio
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).parent / "frameworks"
UV = "uv==0.14.0"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OTEL_SDK_DISABLED": "true",
    "ANONYMIZED_TELEMETRY": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
}


def install(name, folder):
    """Makes `folder/name` match the framework's pins, unless it does already."""
    target = folder / name
    pins = SOURCES / name / ("package.json" if name == "js" else "requirements.txt")
    installed = target / "installed-pins"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several checkouts may share the folder.
        if installed.exists() and installed.read_text() == pins.read_text():
            return
        print(f"Installing {name} in {target}", file=sys.stderr)
        if name == "js":
            target.mkdir(exist_ok=True)
            shutil.copy(pins, target)
            _run("npm", "install", "--prefix", target, "--ignore-scripts", "--no-audit", "--no-fund", "--silent")
        else:
            uv = folder / "uv/bin/uv"
            if not uv.exists():
                _run(sys.executable, "-m", "venv", folder / "uv")
                _run(folder / "uv/bin/pip", "install", "--quiet", UV)
            _run(uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, target)
            _run(uv, "pip", "install", "--quiet", "--system-certs", "--python", target / "bin/python", "-r", pins)
        installed.write_text(pins.read_text())


def _run(*command):
    subprocess.run(["nice", *command], check=True)


def run_isolated(command):
    """Replaces this process with `command`, in a new network namespace. Bubblewrap brings its loopback up."""
    if not shutil.which("bwrap"):
        sys.exit("The frameworks run only in a network namespace of their own. Install bubblewrap, which makes it.")
    os.execvp("bwrap", ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent", *command])


def require_isolation():
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        sys.exit(f"The frameworks run only where loopback is the one network interface. This has {', '.join(others)}.")


@contextlib.asynccontextmanager
async def start(environment, command, folder, variables, **streams):
    """Runs `command` in `folder`, with the programs of `environment`. Its children end with it."""
    require_isolation()
    path = f"{environment / 'bin'}{os.pathsep}{os.environ['PATH']}"
    variables = {"PATH": path, "HOME": str(folder), "LANG": "C.UTF-8"} | variables | NO_TELEMETRY
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=variables, start_new_session=True, limit=1 << 26, **streams
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
