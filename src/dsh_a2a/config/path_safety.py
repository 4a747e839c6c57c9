"""What a peer's agent can reach on disk: nothing of the operator's, and nothing of another peer's.

The lists of private and trusted paths are here alone. The config is checked against them, and so is each runtime.

Paths are compared after their symlinks are resolved. One workspace may never lie inside another, even for the same
peer, because the owner of the outer one could swap the inner one for a link to anywhere.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from dsh_a2a.i18n import Phrase

from . import mounts
from .broken_agents import broken
from .conversion import Problems
from .credentials import Credentials
from .home import Home, user_dsh_home
from .names import shown
from .settings import ANONYMOUS, AgentSettings, Settings

_OWN_DATA = Phrase("private.data", "the home's own data")
_DSH_HOME = Phrase("private.dshHome", "your DSH home")
_WORKSPACES = Phrase("private.workspaces", "peers' workspaces")
_OTHERS_WORKSPACES = Phrase("private.othersWorkspaces", "other peers' workspaces")
_CODE = {Path(__file__).resolve().parents[1]: Phrase("private.code", "the code of dsh-a2a itself")}


class WorkspaceOwner(NamedTuple):
    key: str  # the setting that chose it
    peer: str | None  # None: the operator has chosen to share it


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _workspaces(settings: Settings, home: Home, compared: Iterable[Path]) -> list[tuple[Path, WorkspaceOwner]]:
    """Enough of the workspaces to find every overlap among them, or with the real paths in `compared`.

    There is one for each agent and peer, which is too many to list. But the plain folders under one root differ only
    where another path leads through one of them, so a single one stands for all the rest.
    """
    found, roots = [], []
    for name, agent in settings.agents.items():
        isolation, key = agent.isolation, f"agents.{name}.isolation"
        shared = isolation.workspace_mode == "shared"
        for peer, path in isolation.peer_workspaces.items():
            owner = WorkspaceOwner(f"{key}.peerWorkspaces.{peer}", None if shared else peer)
            found.append((real(home.path(path)), owner))
        root, key = real(home.workspaces(name, isolation)), f"{key}.workspaceRoot"
        if shared:
            found.append((root, WorkspaceOwner(key, None)))
            continue
        links = _links(root, settings)
        found += [(real(root / peer), WorkspaceOwner(key, peer)) for peer in _under_root(settings, agent, links)]
        roots.append((root, key, agent, set(links)))
    passed = _children([*compared, *(folder for folder, _ in found), *(root for root, *_ in roots)])
    for root, key, agent, linked in roots:
        singled_out = passed.get(root, set()) | linked
        rest = (peer for peer in chain(agent.trusted_peers or settings.peers, [ANONYMOUS]) if peer not in singled_out)
        peers = [*islice(_under_root(settings, agent, rest), 1), *_under_root(settings, agent, sorted(singled_out))]
        found += [(root / peer, WorkspaceOwner(key, peer)) for peer in peers if peer not in linked]
    return found


def _under_root(settings: Settings, agent: AgentSettings, names: Iterable[str]) -> Iterator[str]:
    """Those of `names` that are peers whose workspace is the folder of that name in the agent's root."""
    for name in names:
        is_peer = name in settings.peers or name == ANONYMOUS
        if is_peer and name not in agent.isolation.peer_workspaces and agent.trusts(name):
            yield name


def _links(root: Path, settings: Settings) -> list[str]:
    try:
        with os.scandir(root) as entries:
            return sorted(entry.name for entry in entries if entry.is_symlink())
    except FileNotFoundError:
        return []
    except OSError:  # a folder that cannot be listed may still be entered
        return [peer for peer in (*settings.peers, ANONYMOUS) if os.path.islink(root / peer)]


def _children(paths: Iterable[Path]) -> dict[Path, set[str]]:
    """By folder, the names in it that the paths lead to or through."""
    found: dict[Path, set[str]] = {}
    for path in paths:
        while path.name and path.name not in (names := found.setdefault(path.parent, set())):
            names.add(path.name)
            path = path.parent
    return found


def in_workspace(path: Path, settings: Settings, home: Home) -> bool:
    return is_within(path, (folder for folder, _ in _workspaces(settings, home, _around(path))))


def is_within(path: Path, real_folders: Iterable[Path]) -> bool:
    """Whether someone who can write in one of the folders could change what `path` leads to."""
    return not _around(path).isdisjoint(real_folders)


def private_paths(settings: Settings, home: Home) -> Iterator[tuple[Path, str]]:
    """What no peer may read, each with its description. No workspace or skill folder may hold one."""
    credentials = Credentials(home, working_folder=home.root)
    yield from [
        (home.root, Phrase("private.home", "the home")),
        (home.config_file, Phrase("private.config", "the config")),
        (user_dsh_home(), _DSH_HOME),
    ]
    # The working folder's `.env` may lie in a workspace. It is then no source of credentials.
    yield from (
        (layer.path, Phrase("private.credentials", "credentials"))
        for layer in credentials.layers
        if layer is not credentials.local
    )
    yield from ((path, _OWN_DATA) for path in (home.store_file, home.runtimes, home.artifacts, home.cache))
    yield home.dsh_cache, Phrase("private.cache", "the cache that DSH runs from")
    if settings.tls:
        yield home.path(settings.tls.key_file), Phrase("private.tlsKey", "the TLS key")
    for file in {peer.jwt.jwks_token_file for peer in settings.peers.values() if peer.jwt} - {""}:
        yield home.path(file), Phrase("private.issuerToken", "the token for an issuer's keys")
    yield home.repositories, Phrase("private.mirrors", "the repositories' mirrors")
    for name, repository in settings.repositories.items():
        if local := home.local_repository(repository):
            yield local, Phrase("private.repository", "the repository {name}", name=shown(name))
        if repository.ssh_key_file:
            yield home.path(repository.ssh_key_file), Phrase("private.sshKey", "an ssh key")
    yield home.root / "workspaces", _OTHERS_WORKSPACES
    for name, agent in settings.agents.items():
        if agent.isolation.workspace_mode != "shared":
            yield home.workspaces(name, agent.isolation), _OTHERS_WORKSPACES


def peer_writable_folders(settings: Settings, home: Home) -> list[Path]:
    """The real folders beneath which some peer can write, or could once it is added."""
    folders = [home.runtimes, home.root / "workspaces"]
    for name, agent in settings.agents.items():
        folders.append(home.workspaces(name, agent.isolation))
        folders += map(home.path, agent.isolation.peer_workspaces.values())
    return [real(folder) for folder in folders]


def hidden_paths(settings: Settings, home: Home) -> list[Path]:
    """The real paths that no jail may see into, beyond the folders that are its own."""
    private = [*(path for path, _ in private_paths(settings, home)), Credentials(home).local.path]
    return [*map(real, private), *peer_writable_folders(settings, home)]


def mount_refusal(path: Path, settings: Settings, home: Home) -> str:
    """Why no jail may be shown `path`. A folder of the operator's own in the home may be shown."""
    writable = peer_writable_folders(settings, home)
    if is_within(path, writable):
        return Phrase("mount.inWorkspace", "It is in a workspace, or is reached through one. Move it out.")
    private = [(real(each), what) for each, what in private_paths(settings, home) if each != home.root]
    return mounts.refusal(path, [*private, *((folder, _WORKSPACES) for folder in writable)])


def contained(settings: Settings, home: Home, last: Mapping[str, AgentSettings]) -> Settings:
    """`settings`, in which each agent whose folders would expose something is broken and has its `last` ones again."""
    agents = dict(settings.agents)
    for name, problems in _at_fault(settings, home, last).items():
        agents[name] = broken(replace(agents[name], **_paths(last.get(name, AgentSettings()))), problems)
    return replace(settings, agents=agents)


def _paths(agent: AgentSettings) -> dict[str, Any]:
    return {name: getattr(agent, name) for name in ("isolation", "patches", "skill_dirs", "instructions_file")}


def _at_fault(settings: Settings, home: Home, last: Mapping[str, AgentSettings]) -> dict[str, Problems]:
    """Of two agents that clash, it is the one whose folders have changed. Where that does not tell, it is both."""

    def among(*names: str) -> Problems:
        return _problems(replace(settings, agents={name: settings.agents[name] for name in names}), home)

    if not (everything := among(*settings.agents)):
        return {}
    found = {name: problems for name in settings.agents if (problems := among(name))}
    others = [name for name in settings.agents if name not in found]
    named = [name for name in others if everything.concern(f"agents.{name}")]
    for pair in combinations(others, 2):
        if any(name in named for name in pair) and (problems := among(*pair)):
            changed = [name for name in pair if name not in last or _paths(last[name]) != _paths(settings.agents[name])]
            for name in changed or pair:
                found.setdefault(name, Problems()).extend(problems)
    return found


def _problems(settings: Settings, home: Home) -> Problems:
    problems = Problems()
    private = _holders(private_paths(settings, home))
    trusted = _holders(_trusted(settings, home))
    root, dsh = real(home.root), real(user_dsh_home())
    own_data = (home.runtimes, home.artifacts, home.cache, home.repositories)
    closed = {real(folder): _OWN_DATA for folder in own_data} | _CODE
    seen: dict[Path, WorkspaceOwner] = {}
    workspaces = _workspaces(settings, home, [*private, *trusted, *closed, root, dsh])
    for folder, workspace in workspaces:
        other = seen.setdefault(folder, workspace)
        if what := private.get(folder) or trusted.get(folder):
            problems.add(
                workspace.key,
                Phrase(
                    "workspace.exposes", "This workspace would expose {what}. Choose a folder outside it.", what=what
                ),
            )
        elif other.peer != workspace.peer:
            problems.add(
                workspace.key,
                Phrase(
                    "workspace.shared",
                    "This is also another peer's workspace, by {key}. Give each peer its own, or set workspaceMode: "
                    "shared.",
                    key=other.key,
                ),
            )
    for folder, workspace in workspaces:
        around = [folder, *folder.parents]
        what = next((closed[outer] for outer in around if outer in closed), None)
        if dsh in around and not (root in around and dsh in root.parents):
            what = _DSH_HOME
        if outer := next((seen[outer] for outer in around[1:] if outer in seen), None):
            what = Phrase("private.workspace", "the workspace that {key} gives", key=outer.key)
        if what:
            problems.add(
                workspace.key,
                Phrase("workspace.inside", "This workspace is inside {what}. Choose a folder outside it.", what=what),
            )
    _check_skill_folders(settings, home, private, seen, problems)
    for name, agent in settings.agents.items():
        for at, configured in enumerate(agent.isolation.mounts):
            if refusal := mount_refusal(home.path(configured), settings, home):
                problems.add(f"agents.{name}.isolation.mounts[{at}]", refusal)
    return problems


def _check_skill_folders(
    settings: Settings, home: Home, private: dict[Path, str], taken: dict[Path, WorkspaceOwner], problems: Problems
) -> None:
    """Every peer can read these."""
    holding_workspaces = _children(taken)
    for name, agent in settings.agents.items():
        for at, configured in enumerate(agent.skill_dirs):
            folder = real(home.path(configured))
            what = private.get(folder)
            if folder in holding_workspaces:
                what = what or _WORKSPACES
            if what:
                key = f"agents.{name}.skillDirs[{at}]"
                problems.add(
                    key,
                    Phrase(
                        "skillDirs.exposes",
                        "Peers can read this folder, so it would expose {what}. Give skills their own.",
                        what=what,
                    ),
                )


def _trusted(settings: Settings, home: Home) -> Iterator[tuple[Path, str]]:
    """What no peer may write, because it runs as the operator's own."""
    yield from _CODE.items()
    for file in {peer.jwt.jwks_ca_file for peer in settings.peers.values() if peer.jwt} - {""}:
        yield home.path(file), Phrase("private.issuerCa", "the authority of an issuer's keys to changes")
    for name, server in settings.mcp_servers.items():
        programs = [home.path(each) for each in server.command[:1] if "/" in each]
        scripts = [Path(each) for each in server.command[1:] if os.path.isabs(each) and os.path.isfile(each)]
        yield from (
            (path, Phrase("private.mcpProgram", "the program of the MCP server {name} to changes", name=shown(name)))
            for path in programs + scripts
        )
    for name, agent in settings.agents.items():
        yield from (
            (home.path(path), Phrase("private.patch", "a patch of agent {name} to changes", name=shown(name)))
            for path in agent.patches
        )
        yield from (
            (home.path(path), Phrase("private.skills", "the skills of agent {name} to changes", name=shown(name)))
            for path in agent.skill_dirs
        )
        if agent.instructions_file:
            yield (
                home.path(agent.instructions_file),
                Phrase("private.instructions", "the instructions of agent {name} to changes", name=shown(name)),
            )


def _holders(paths: Iterator[tuple[Path, str]]) -> dict[Path, str]:
    """Each folder that is or contains one of `paths`, with the first such path's description."""
    found: dict[Path, str] = {}
    for path, what in paths:
        for folder in _around(path):
            found.setdefault(folder, what)
    return found


def _around(path: Path) -> set[Path]:
    """The folders around the path's target, and around each link on the way to it, which could be replaced."""
    found: set[Path] = set()
    for folder in map(real, (path, *path.absolute().parents)):
        while folder not in found:
            found.add(folder)
            folder = folder.parent
    return found
