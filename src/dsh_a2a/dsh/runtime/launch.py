"""How one runtime is started: its command, its environment and its view of the host's files.

Its DSH home is made anew for each process. Only sessions and images outlast it, and neither is ever run.
"""

import json
import os
import shutil
from pathlib import Path

from msgspec import Struct

from dsh_a2a.config.credentials import Credentials
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home, user_dsh_home
from dsh_a2a.config.settings import Settings
from dsh_a2a.dsh.profile.install import DshInstall, cache_folder, executable
from dsh_a2a.dsh.profile.rows import Row
from dsh_a2a.dsh.spec import NOBODY, Mode, RuntimeSpec
from dsh_a2a.sandbox import bubblewrap
from dsh_a2a.sandbox.workspace import EVERYTHING, unlock

from . import patch
from .session_files import IMAGES, SESSIONS, data_folder, move_strays

RELAY_SOCKET, PROXY_SOCKET = "relay.sock", "proxy.sock"

_RELAY_PORT, _PROXY_PORT = 18080, 18081
JAIL_RELAY_URL = f"http://127.0.0.1:{_RELAY_PORT}"
_RUN = "/run/a2a"
_PATH = "/usr/local/bin:/usr/bin:/bin"
_PROXY_NAMES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# What a shell outside a jail is given of the server's environment.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", *_PROXY_NAMES)


class Launch(Struct):
    program: list[str]
    env: dict[str, str]
    mounts: list[str]  # bubblewrap's options
    private: list[Path]


def _workspaces(home: Home, settings: Settings) -> list[Path]:
    """The folders beneath which peers can write."""
    folders = [home.root / "workspaces"]
    for name, agent in settings.agents.items():
        folders.append(home.workspaces(name, agent.isolation))
        folders += map(home.path, agent.isolation.peer_workspaces.values())
    return folders


def _private(home: Home, settings: Settings) -> list[Path]:
    """What no jail may see into, beyond the folders that are its own."""
    paths = [home.root, home.runtimes, home.artifacts, home.store_file, home.config_file, cache_folder(home)]
    paths += [user_dsh_home(), *(layer.path for layer in Credentials(home).layers), *_workspaces(home, settings)]
    return [*paths, home.path(settings.tls.key_file)] if settings.tls else paths


def working_folder(spec: RuntimeSpec) -> str:
    """The folder that the agent is told it works in."""
    if spec.workspace is None:
        return "/"
    return bubblewrap.WORKSPACE if spec.jailed else str(spec.workspace.resolve())


class _View:
    def __init__(self, jailed: bool, home: Home, settings: Settings) -> None:
        self.mounts: list[str] = []
        self.private = [path.resolve() for path in _private(home, settings)]
        self._writable = [path.resolve() for path in (home.runtimes, *_workspaces(home, settings))]
        self._jailed = jailed

    def trust(self, path: Path) -> None:
        """A peer who could replace a patch or a skill folder could have any of the host's files mounted."""
        steps = [step.resolve() for step in (path, *path.parents)]
        if self._jailed and any(step.is_relative_to(folder) for step in steps for folder in self._writable):
            raise ConfigError(f"{path} is in a workspace, where a peer can change it. Move it out.")

    def mount(self, path: Path, target: str, *, writable: bool = False) -> str:
        if not self._jailed:
            return str(path)
        self.mounts += ["--bind" if writable else "--ro-bind", str(path), target]
        return target

    def expose(self, path: Path) -> str:
        self.trust(path)
        real = path.resolve()
        if not real.exists():
            raise ConfigError(f"{path} does not exist. Create it, or take it out of the agent's patches or skillDirs.")
        if self._jailed and (held := next((kept for kept in self.private if kept.is_relative_to(real)), None)):
            raise ConfigError(f"{path} holds {held}, which an agent must not read. Name a folder of its own.")
        return self.mount(real, f"/opt/a2a/{len(self.mounts) // 3}/{real.name}")


def prepare(
    home: Home, settings: Settings, installed: DshInstall, spec: RuntimeSpec, folder: Path, url: str, key: str
) -> Launch:
    """Fills the runtime's own `folder`. `url` and `key` are the relay's. Raises `ConfigError` or `OSError`."""
    view = _View(spec.jailed, home, settings)
    for path in spec.patches:
        view.trust(path)
    seen = view.mount(folder, _RUN)
    data = folder / "data" if spec.peer == NOBODY else data_folder(home, spec.agent, spec.peer)
    _make_home(folder, installed, spec.jailed)
    stores = _mount_data(data, view)
    if spec.workspace:
        if folder.resolve().is_relative_to(spec.workspace.resolve()):
            raise ConfigError(f"The workspace {spec.workspace} holds the temporary folder. Choose another.")
        spec.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        view.mount(spec.workspace, bubblewrap.WORKSPACE, writable=True)

    env = _environment(spec, seen) | {
        "DSH_HOME": f"{seen}/home",
        "DSH_TELEMETRY_DISABLED": "1",
        "DSH_PERMISSION_MODE": "read-only" if spec.mode is Mode.NO_TOOLS else "danger-full-access",
        "DEEPSEEK_BASE_URL": url,
        "DEEPSEEK_API_KEY": key,
        "PKG_NATIVE_CACHE_PATH": view.mount(installed.natives, "/opt/a2a/natives"),
    }
    forwards = []
    if spec.jailed:
        forwards.append({"port": _RELAY_PORT, "path": f"{_RUN}/{RELAY_SOCKET}"})
        if spec.online:
            forwards.append({"port": _PROXY_PORT, "path": f"{_RUN}/{PROXY_SOCKET}"})
            env |= dict.fromkeys(_PROXY_NAMES, f"http://127.0.0.1:{_PROXY_PORT}")
        for name, text in (("passwd", bubblewrap.PASSWD), ("group", bubblewrap.GROUP), ("hosts", bubblewrap.HOSTS)):
            (folder / name).write_text(text)
            view.mount(folder / name, f"/etc/{name}")
    (folder / "patch.json").write_text(json.dumps(patch.compose(installed, spec, view.expose, url, forwards) + stores))
    program = f"{view.mount(executable().parent, '/opt/a2a/dsh')}/{executable().name}"
    return Launch([program, "--profile", "sdk", "--patch", f"{seen}/patch.json"], env, view.mounts, view.private)


def _make_home(folder: Path, installed: DshInstall, jailed: bool) -> None:
    shutil.copytree(installed.profile, folder / "home/profiles/sdk")
    # DSH writes this file as it boots, and does not read it later. In the jail's /tmp its size is bounded.
    root = "home/profiles/sdk/cordis.yml"
    if jailed:
        (folder / root).unlink()
        (folder / root).symlink_to("/tmp/.cordis.yml")


def _mount_data(data: Path, view: _View) -> list[Row]:
    """Returns the rows that make DSH keep its data there."""

    def mount(name: str) -> str:
        (data / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        # DSH opens no session at all if it finds one that it cannot read.
        unlock(data / name, *EVERYTHING)
        return view.mount(data / name, f"/var/dsh/{name}", writable=True)

    move_strays(data)
    return [
        {"id": "session-persistence-jsonl", "config": {"root": mount(SESSIONS)}},
        {"id": "attachment-local", "config": {"dshHome": mount(IMAGES)}},
    ]


def _environment(spec: RuntimeSpec, seen: str) -> dict[str, str]:
    if spec.mode is Mode.NO_SANDBOX:
        return {name: os.environ[name] for name in (*_INHERITED, "no_proxy", "NO_PROXY") if name in os.environ}
    return {"PATH": _PATH, "HOME": bubblewrap.HOME if spec.jailed else seen, "LANG": "C.UTF-8"}
