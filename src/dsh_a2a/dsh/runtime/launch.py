"""How one runtime is started: its command, its environment and its view of the host's files.

Its DSH home is made anew for each process. Only sessions and images outlast it, and neither is ever run.
"""

import itertools
import json
import os
import shutil
import socket
from pathlib import Path

import msgspec
from msgspec import Struct

from dsh_a2a.config import mounts, path_safety
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import Settings
from dsh_a2a.dsh.profile.install import DshInstall, executable
from dsh_a2a.dsh.profile.rows import Row
from dsh_a2a.dsh.services import environment as service_environment
from dsh_a2a.dsh.spec import NOBODY, Mode, RuntimeSpec
from dsh_a2a.i18n import Phrase
from dsh_a2a.sandbox.interface import HOME, SYSTEM, TMP, Endpoint, Mount, SandboxSpec
from dsh_a2a.sandbox.workspace import EVERYTHING, unlock

from . import model_rows, patch
from .session_files import CONVERSATIONS, IMAGES, SESSIONS, move_strays, note_workspace

# A stored session remembers its working folder and the paths of its images and skills, so these never change.
_WORKSPACE = "/workspace"
_DATA = "/var/dsh"
_MIRRORS = "/var/git"
_EXPOSED = "/opt/a2a/{number}/{name}"
_FIRST_NUMBER, _FIRST_NUMBER_WITHOUT_WORKSPACE = 8, 7

SCRATCH = "data"  # in the own folder of a runtime that has no peer: it stands in for a peer's folders

_RUN = "/run/a2a"
# DSH looks here for optional modules as it runs. One that a file tool had written would run with no approval.
_MODULE_FOLDERS = (f"{HOME}/.node_modules", f"{HOME}/.node_libraries")
_PATH = "/usr/local/bin:/usr/bin:/bin"
_PROXY_NAMES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# What a shell outside a jail is given of the server's environment.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE", *_PROXY_NAMES)


class HostServers(Struct):
    """What the host serves to one runtime."""

    relay: Endpoint
    relay_key: str
    proxy: Endpoint | None = None


def listen_for_relay(spec: RuntimeSpec, folder: Path) -> tuple[socket.socket, Endpoint]:
    return spec.sandbox.listen(Mount(folder, _RUN), "relay.sock", 18080)


def listen_for_proxy(spec: RuntimeSpec, folder: Path) -> tuple[socket.socket, Endpoint]:
    return spec.sandbox.listen(Mount(folder, _RUN), "proxy.sock", 18081)


def working_folder(spec: RuntimeSpec) -> str:
    """Where the runtime finds its workspace."""
    if spec.workspace is None:
        return "/"
    return spec.sandbox.path_inside(Mount(spec.workspace.resolve(), _WORKSPACE))


def mirror_mounts(spec: RuntimeSpec) -> dict[str, Mount]:
    return {name: Mount(path, f"{_MIRRORS}/{name}") for name, path in spec.mirrors.items()}


def session_options(spec: RuntimeSpec) -> dict[str, str]:
    """What the bridge opens a session with."""
    provider = model_rows.PROVIDER if spec.provider else "deepseek-official"
    return {"cwd": working_folder(spec), "preset": spec.preset, "provider": provider, "model": spec.model}


class _View:
    """Collects what a runtime sees of the host's files."""

    def __init__(self, spec: RuntimeSpec, home: Home, settings: Settings) -> None:
        self.mounts: list[Mount] = []
        self.hidden: list[Path] = []
        self._peer_writable: list[Path] = []
        # An agent that the operator has let out of the sandbox can read and write all of these anyway.
        if spec.mode is not Mode.NO_SANDBOX:
            self.hidden = path_safety.hidden_paths(settings, home)
            self._peer_writable = path_safety.peer_writable_folders(settings, home)
        self._sandbox = spec.sandbox
        self._numbers = itertools.count(_FIRST_NUMBER if spec.workspace else _FIRST_NUMBER_WITHOUT_WORKSPACE)

    def check_trusted(self, path: Path) -> None:
        """A peer who could replace a patch or a skill folder could have any of the host's files mounted."""
        if path_safety.is_within(path, self._peer_writable):
            raise ConfigError(
                Phrase(
                    "launch.inWorkspace",
                    "{path} is in a workspace, where a peer can change it. Move it out.",
                    path=path,
                )
            )

    def mount(self, path: Path, target: str) -> str:
        """Returns where the runtime finds `path`."""
        self.mounts.append(mount := Mount(path, target))
        return self._sandbox.path_inside(mount)

    def show(self, path: Path, refusal: str) -> None:
        """Mounts one of `isolation.mounts` at its own path. A link or a socket may have come since it was checked."""
        real, *_ = places = mounts.places(path)
        if refusal := refusal or mounts.socket_refusal(path):
            raise ConfigError(
                Phrase("launch.unmountable", "{path} cannot be mounted. {cause}", path=path, cause=refusal)
            )
        self._check_holds_nothing_hidden(path, real)
        for place in places:
            # What is in view already may be a link there, which cannot be mounted on.
            if not any(place.is_relative_to(each) for each in (*SYSTEM, *(mount.target for mount in self.mounts))):
                self.mount(real, str(place))

    def expose(self, path: Path) -> str:
        """Mounts a plugin or a skill folder, after checking that it is safe to."""
        self.check_trusted(path)
        real = path.resolve()
        if not real.exists():
            raise ConfigError(
                Phrase(
                    "launch.missing",
                    "{path} does not exist. Create it, or take it out of the agent's patches or skillDirs.",
                    path=path,
                )
            )
        self._check_holds_nothing_hidden(path, real)
        return self.mount(real, _EXPOSED.format(number=next(self._numbers), name=real.name))

    def _check_holds_nothing_hidden(self, path: Path, real: Path) -> None:
        if held := next((hidden for hidden in self.hidden if hidden.is_relative_to(real)), None):
            raise ConfigError(
                Phrase(
                    "launch.holdsPrivate",
                    "{path} holds {held}, which an agent must not read. Name a folder of its own.",
                    path=path,
                    held=held,
                )
            )


def prepare(
    home: Home, settings: Settings, installed: DshInstall, spec: RuntimeSpec, folder: Path, host: HostServers
) -> SandboxSpec:
    """Fills the runtime's own `folder`. Raises `ConfigError` or `OSError`."""
    view = _View(spec, home, settings)
    for path in filter(None, (*spec.patches, spec.instructions_file)):
        view.check_trusted(path)
    for path in shown_paths(home, spec):
        view.show(path, path_safety.mount_refusal(path, settings, home))
    seen = view.mount(folder, _RUN)
    _make_dsh_home(spec, folder, installed)
    view.mounts += peer_mounts(home, spec, folder)
    for mirror in mirror_mounts(spec).values():
        mirror.source.mkdir(mode=0o700, parents=True, exist_ok=True)
        view.mounts.append(mirror)

    env = (
        _environment(spec, folder)
        | patch.MEMORY_ENV
        | {
            "DSH_HOME": f"{seen}/home",
            "DSH_TELEMETRY_DISABLED": "1",
            # A repository in the workspace itself is not a conversation's.
            "GIT_CEILING_DIRECTORIES": f"{working_folder(spec)}/{CONVERSATIONS}",
            "DSH_PERMISSION_MODE": "read-only" if spec.mode is Mode.NO_TOOLS else "danger-full-access",
            "DEEPSEEK_BASE_URL": host.relay.url,
            "DEEPSEEK_API_KEY": host.relay_key,
            "PKG_NATIVE_CACHE_PATH": view.mount(installed.natives, "/opt/a2a/natives"),
        }
    )
    if host.proxy:
        env |= dict.fromkeys(_PROXY_NAMES, host.proxy.url)
    forwards = [msgspec.to_builtins(each.forward) for each in (host.relay, host.proxy) if each and each.forward]
    shell_env = spec.isolation.env
    if spec.services and spec.uses_proxy:
        shell_env = service_environment.prepare(spec.services, folder, view.mount) | shell_env
    bridge = {"forwards": forwards, "shell": _shell(shell_env, env.get("PATH", _PATH))}
    rows = patch.compose(installed, spec, view.expose, host.relay.url, bridge)
    (folder / "patch.json").write_text(json.dumps(rows + _stores(spec, _data(home, spec, folder))))
    dsh = f"{view.mount(executable().parent, '/opt/a2a/dsh')}/{executable().name}"
    program = [dsh, "--profile", "sdk", "--patch", f"{seen}/patch.json"]
    return SandboxSpec(program, env, folder, spec.isolation, view.mounts, view.hidden, _MODULE_FOLDERS)


def shown_paths(home: Home, spec: RuntimeSpec) -> list[Path]:
    """What the runtime is shown of `isolation.mounts`, the outermost first."""
    return sorted(map(home.path, spec.isolation.mounts)) if spec.mode is Mode.JAIL else []


def _shell(env: dict[str, str], usual_path: str) -> Row | None:
    """What the bridge starts the agent's shells with."""
    if not env:
        return None
    if "PATH" in env:
        env["PATH"] = ":".join(usual_path if each in ("$PATH", "${PATH}") else each for each in env["PATH"].split(":"))
    return {"bash": shutil.which("bash", path=usual_path), "env": env}


def _make_dsh_home(spec: RuntimeSpec, folder: Path, installed: DshInstall) -> None:
    profile = folder / "home/profiles/sdk"
    shutil.copytree(installed.profile, profile)
    # DSH writes this file as it boots, and does not read it later. In a jail's /tmp its size is bounded.
    (profile / "cordis.yml").unlink()
    (profile / "cordis.yml").symlink_to(f"{spec.sandbox.path_inside(Mount(folder, TMP))}/.cordis.yml")


def peer_mounts(home: Home, spec: RuntimeSpec, folder: Path) -> list[Mount]:
    """Makes the peer's folders ready. They are all that two peers' runtimes differ in. Raises as `prepare` does."""
    data = _data(home, spec, folder)
    move_strays(data)
    found = [_store(data, name) for name in (SESSIONS, IMAGES)]
    for mount in found:
        mount.source.mkdir(mode=0o700, parents=True, exist_ok=True)
        # DSH opens no session at all if it finds one that it cannot read.
        unlock(mount.source, *EVERYTHING)
    if spec.workspace:
        if folder.resolve().is_relative_to(spec.workspace.resolve()):
            raise ConfigError(
                Phrase(
                    "launch.holdsTemp",
                    "The workspace {path} holds the temporary folder. Choose another.",
                    path=spec.workspace,
                )
            )
        spec.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
        note_workspace(data, spec.isolation, spec.peer)
        found.append(Mount(spec.workspace, _WORKSPACE, writable=True))
    return found


def _data(home: Home, spec: RuntimeSpec, folder: Path) -> Path:
    return folder / SCRATCH if spec.peer == NOBODY else home.runtime_data(spec.agent, spec.peer)


def _store(data: Path, name: str) -> Mount:
    return Mount(data / name, f"{_DATA}/{name}", writable=True)


def _stores(spec: RuntimeSpec, data: Path) -> list[Row]:
    """The rows that make DSH keep its data there."""
    return [
        {"id": "session-persistence-jsonl", "config": {"root": spec.sandbox.path_inside(_store(data, SESSIONS))}},
        {"id": "attachment-local", "config": {"dshHome": spec.sandbox.path_inside(_store(data, IMAGES))}},
    ]


def _environment(spec: RuntimeSpec, folder: Path) -> dict[str, str]:
    if spec.mode is Mode.NO_SANDBOX:
        return {name: os.environ[name] for name in (*_INHERITED, "no_proxy", "NO_PROXY") if name in os.environ}
    return {"PATH": _PATH, "HOME": spec.sandbox.path_inside(Mount(folder, HOME)), "LANG": "C.UTF-8"}
