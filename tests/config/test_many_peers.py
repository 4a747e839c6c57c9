"""The shortcuts that spare a large config a walk over every agent and peer, against that walk."""

import random
from itertools import product

from dsh_a2a.config import path_safety
from dsh_a2a.config.broken_agents import error_of
from dsh_a2a.config.credentials import Credentials
from dsh_a2a.config.path_safety import WorkspaceOwner, real
from dsh_a2a.config.settings import ANONYMOUS, AgentSettings, IsolationSettings, PeerSettings, Settings
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.config.trust import OPERATOR, is_trusted, lost_accounts

PEERS, AGENTS = ["p", "q", "r", "s"], ["a", "b", "c"]


def some(chance, names):
    return chance.sample(names, chance.randint(0, len(names)))


def every_workspace(settings, home, compared):
    found = []
    for name, agent in settings.agents.items():
        isolation, key = agent.isolation, f"agents.{name}.isolation"
        root, shared = home.workspaces(name, isolation), isolation.workspace_mode == "shared"
        for peer, path in isolation.peer_workspaces.items():
            owner = WorkspaceOwner(f"{key}.peerWorkspaces.{peer}", None if shared else peer)
            found.append((real(home.path(path)), owner))
        peers = [peer for peer in (*settings.peers, ANONYMOUS) if peer not in isolation.peer_workspaces]
        for peer in [None] if shared else filter(agent.trusts, peers):
            found.append((real(root / (peer or "")), WorkspaceOwner(f"{key}.workspaceRoot", peer)))
    return found


def test_the_workspaces_that_are_looked_at_show_every_overlap(home, tmp_path, monkeypatch):
    chance, verdicts = random.Random(1), set()
    (tmp_path / "x").mkdir()
    (tmp_path / "x/r").symlink_to(tmp_path / "y/q")

    def place():
        return str(tmp_path.joinpath(chance.choice("xyzuvw"), *chance.choices(PEERS, k=chance.choice([0, 0, 1, 2]))))

    def agent():
        isolation = IsolationSettings(
            workspace_mode=chance.choice(["per-peer", "per-peer", "shared"]),
            workspace_root=place(),
            peer_workspaces={chance.choice(PEERS): place()} if chance.random() < 0.3 else {},
        )
        return AgentSettings(
            isolation=isolation,
            trusted_peers=chance.choice([None, some(chance, PEERS)]),
            anonymous=chance.random() < 0.2,
            skill_dirs=[place()] if chance.random() < 0.3 else [],
        )

    def verdict(settings, path):
        agents = path_safety.contained(settings, home, {}).agents
        return *(bool(error_of(each)) for each in agents.values()), path_safety.in_workspace(path, settings, home)

    for _ in range(60):
        peers = {name: PeerSettings(token_env="T") for name in PEERS}
        settings, path = Settings(peers=peers, agents={name: agent() for name in AGENTS[:2]}), home.path(place())
        found = verdict(settings, path)
        with monkeypatch.context() as patch:
            patch.setattr(path_safety, "_workspaces", every_workspace)
            assert found == verdict(settings, path), settings.agents
        verdicts.add(found)
    assert len(verdicts) >= 6


def test_the_workspaces_that_are_looked_at_do_not_multiply_with_the_peers(home):
    peers = {f"p{n}": PeerSettings(token_env="T") for n in range(500)}
    settings = Settings(peers=peers, agents={f"a{n}": AgentSettings() for n in range(100)})
    assert len(path_safety._workspaces(settings, home, [])) == 100


def test_the_lost_accounts_are_those_that_only_the_earlier_settings_trust(home):
    chance, values = random.Random(2), Credentials(home).load()

    def settings():
        return Settings(
            peers={name: PeerSettings(token_env="T", enabled=chance.random() < 0.8) for name in some(chance, PEERS)},
            agents={
                name: AgentSettings(
                    trusted_peers=chance.choice([None, ["p", "q"], []]), anonymous=chance.random() < 0.3
                )
                for name in some(chance, AGENTS)
            },
        )

    for _ in range(200):
        before, after = Snapshot(settings(), values), Snapshot(settings(), values)
        accounts = product(AGENTS, [*PEERS, ANONYMOUS, OPERATOR])
        expected = {each for each in accounts if is_trusted(before, each) and not is_trusted(after, each)}
        assert set(lost_accounts(before.settings, after.settings)) == expected
