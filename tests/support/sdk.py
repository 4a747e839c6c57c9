"""Agents on the official Python SDK, 1.3 and 0.3, each in a process of its own.

    async with sdk_agent("0.3") as url: ...

`sdk_agent.py` says what they answer.
"""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The two versions are one package, so 0.3 lies beside the environment, from which it borrows the rest.
OLD_SDK = Path(sys.prefix) / "a2a-sdk-0.3.26"
INSTALL_OLD_SDK = f"{sys.prefix}/bin/pip install --no-deps --target {OLD_SDK} -r tests/support/old-sdk.txt"


async def start_python(version, module, *arguments):
    """Runs a module of tests.support with that version of the SDK."""
    if version == "0.3" and not (OLD_SDK / "a2a").exists():
        pytest.skip(f"needs a2a-sdk 0.3. Install it with: {INSTALL_OLD_SDK}")
    path = [OLD_SDK, ROOT] if version == "0.3" else [ROOT]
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
