"""Agents on the official Python SDK, 1.3 and 0.3, each in a process of its own.

    async with sdk_agent("0.3") as url: ...

`sdk_agent.py` says what they answer.
"""

import asyncio
import contextlib
import fcntl
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
OLD_SDK = ("a2a-sdk==0.3.26", "httpx-sse==0.4.3")


def old_sdk_folder():
    """The two versions are one package, so 0.3 is installed beside the environment, once. It borrows the rest."""
    folder = Path(sys.prefix) / "a2a-sdk-0.3.26"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            if not importlib.util.find_spec("pip"):
                pytest.skip("needs pip, to install a2a-sdk 0.3")
            partial = f"{folder}.partial"
            install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--upgrade", "--target", partial]
            subprocess.run([*install, *OLD_SDK], check=True)
            os.rename(partial, folder)
    return folder


async def start_python(version, module, *arguments):
    """Runs a module of tests.support with that version of the SDK."""
    path = [await asyncio.to_thread(old_sdk_folder), ROOT] if version == "0.3" else [ROOT]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    return await asyncio.create_subprocess_exec(
        sys.executable, "-m", f"tests.support.{module}", *arguments, env=env, stdout=subprocess.PIPE
    )


@contextlib.asynccontextmanager
async def sdk_agent(version):
    process = await start_python(version, "sdk_agent", version)
    try:
        url = (await process.stdout.readline()).decode().strip()
        assert url, f"the {version} agent did not start"
        yield url
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
