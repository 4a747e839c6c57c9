"""What all runtimes share, read-only: DSH's unpacked native modules, its profile and its shipped rows.

It is made once for a DSH version, in a folder that appears whole or not at all, so processes can share a cache.
"""

import asyncio
import json
import platform
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec
from deepseek_harness_runtime import bundled_runtime_path  # type: ignore[import-untyped]

from dsh_a2a.config.home import Home
from dsh_a2a.i18n import Phrase

from . import rows
from .rows import Row

PLUGINS = Path(__file__).parents[1] / "plugins"
# Each of these sends something to DeepSeek. The first does so even with telemetry off.
UPLOADS = ("session-log-deepseek", "plugin-package-inventory-deepseek", "session-telemetry-otel")

_BUILD_SECONDS = 120


class InstallError(Exception):
    pass


class Shipped(msgspec.Struct):
    """The rows of two of DSH's profiles. We boot `sdk`, but only `web` has presets."""

    sdk: list[Row]
    web: list[Row]

    @property
    def left_to_presets(self) -> list[str]:
        """The ids of the `sdk` rows that the web profile, which presets are written for, turns off."""
        off = {row["id"] for row in self.web if row.get("disabled") is True}
        return [row["id"] for row in self.sdk if row["id"] in off]


class DshInstall(msgspec.Struct):
    natives: Path
    profile: Path
    shipped: Shipped
    tool_lists: Path  # a folder for what this DSH has said about its presets, which no runtime sees


@cache
def executable() -> Path:
    return Path(bundled_runtime_path())


async def load(home: Home) -> DshInstall:
    folder = home.dsh_cache / f"dsh-{version('deepseek-harness-runtime-bin')}-{sys.platform}-{platform.machine()}"
    try:
        if not folder.exists():
            await _build(folder)
        shipped = msgspec.json.decode((folder / "rows.json").read_bytes(), type=Shipped)
    except (OSError, msgspec.DecodeError) as error:
        raise InstallError(
            Phrase(
                "dsh.unprepared",
                "Cannot prepare DSH in {folder}: {cause}. The folder is safe to delete.",
                folder=folder,
                cause=error,
            )
        ) from None
    return DshInstall(folder / "natives", folder / "profile", shipped, folder / "tool-lists")


async def _build(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.parent.glob(".building-*"):
        with suppress(OSError):
            if time.time() - abandoned.stat().st_mtime > 3 * _BUILD_SECONDS:
                shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".building-", ignore_cleanup_errors=True) as name:
        building, installed = Path(name), Path(name, "install")
        (installed / "natives").mkdir(parents=True)
        patch = [{"id": row, "disabled": True} for row in (*UPLOADS, "sdk-jsonrpc-server", "sdk-app-startup")]
        unpack = {"insert": [{"id": "a2a-natives", "name": str(PLUGINS / "natives.mjs")}]}
        (building / "unpack.json").write_text(json.dumps([*patch, unpack]))
        outcomes = await asyncio.gather(
            _dsh(building / "boot", installed, "--profile", "sdk", "--patch", str(building / "unpack.json")),
            _dump(building, installed),
            return_exceptions=True,
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        shutil.copytree(building / "sdk/profiles/sdk", installed / "profile")
        # It fails when another process has finished first.
        with suppress(OSError):
            installed.rename(folder)


async def _dump(building: Path, installed: Path) -> None:
    shipped = {}
    for profile in ("web", "sdk"):
        dump = await _dsh(building / profile, installed, "--profile", profile, "--dump-default-config")
        shipped[profile] = await asyncio.to_thread(rows.parse, dump)
    (installed / "rows.json").write_text(json.dumps(shipped))


async def _dsh(home: Path, installed: Path, *arguments: str) -> str:
    home.mkdir()
    env = {"HOME": home, "DSH_HOME": home, "PKG_NATIVE_CACHE_PATH": installed / "natives", "DSH_TELEMETRY_DISABLED": 1}
    env["TMPDIR"] = home  # DSH loads a library from there, and /tmp is often mounted noexec
    process = await asyncio.create_subprocess_exec(
        executable(),
        *arguments,
        cwd=home,
        env={name: str(value) for name, value in env.items()},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(b""), _BUILD_SECONDS)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    # DSH reports a plugin that failed only as a warning.
    if process.returncode or b"a2a-natives" in errors:
        raise OSError(f"DSH ended with status {process.returncode}: {errors.decode(errors='replace')[-1000:]}")
    return output.decode()
