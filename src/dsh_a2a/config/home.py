"""Where everything is kept."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .settings import IsolationSettings, RepositorySettings


@dataclass(frozen=True)
class Home:
    root: Path
    config_file: Path

    @classmethod
    def locate(cls, root: Path | None = None, config_file: Path | None = None) -> "Home":
        import platformdirs

        root = Path(root or os.environ.get("DSH_A2A_HOME") or platformdirs.user_data_dir("dsh-a2a", appauthor=False))
        root = root.expanduser().absolute()
        config_file = Path(config_file or os.environ.get("DSH_A2A_CONFIG") or root / "config.yaml")
        return cls(root, config_file.expanduser().absolute())

    @property
    def credentials_file(self) -> Path:
        return self.root / ".credentials.yaml"

    @property
    def credentials_folder(self) -> Path:
        """A file for each credential, as a container's secrets are mounted. It is only ever read."""
        return self.root / "credentials.d"

    @property
    def store_file(self) -> Path:
        return self.root / "store.sqlite3"

    @property
    def addresses_file(self) -> Path:
        """JSON that a running server writes: `url`, `adminUrl`, `metricsUrl` and `grpc`, with the ports it bound."""
        return self.root / "addresses.json"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def runtimes(self) -> Path:
        """DSH homes, one for each (agent, peer), under `<agent>/<peer>`."""
        return self.root / "runtimes"

    @property
    def cache(self) -> Path:
        """Whatever can be made again."""
        return self.root / "cache"

    @property
    def dsh_cache(self) -> Path:
        """Where DSH is unpacked. Every runtime runs code from here."""
        return Path(os.environ.get("DSH_A2A_CACHE") or self.cache).absolute()

    @property
    def repositories(self) -> Path:
        return self.root / "repositories"

    def mirror(self, name: str, repository: "RepositorySettings") -> Path:
        """A bare repository. Another URL gets another, so a name that is used again shows nothing of its past."""
        return self.repositories / f"{name}-{hashlib.sha256(repository.url.encode()).hexdigest()[:12]}" / "git"

    def local_repository(self, repository: "RepositorySettings") -> Path | None:
        return self.path(repository.url.removeprefix("file://")) if repository.transport == "file" else None

    def runtime_data(self, agent: str, peer: str) -> Path:
        """Where a peer's histories and images are."""
        return self.runtimes / agent / peer

    def path(self, configured: str) -> Path:
        """A path from the config file. A relative one starts at that file's folder."""
        return self.config_file.parent / Path(configured).expanduser()

    def workspace(self, agent: str, isolation: "IsolationSettings", peer: str) -> Path:
        if peer in isolation.peer_workspaces:
            return self.path(isolation.peer_workspaces[peer])
        folder = self.workspaces(agent, isolation)
        return folder if isolation.workspace_mode == "shared" else folder / peer

    def workspaces(self, agent: str, isolation: "IsolationSettings") -> Path:
        """The folder that holds an agent's workspaces, or is its shared one."""
        return (self.path(isolation.workspace_root) if isolation.workspace_root else self.root / "workspaces") / agent


def user_dsh_home() -> Path:
    """The operator's own DSH home, which holds their presets, skills and credentials."""
    return Path(os.environ.get("DSH_HOME") or "~/.dsh").expanduser()
