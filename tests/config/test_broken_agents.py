"""A mistake in one agent's entry breaks that agent alone, and opens nothing."""

import pytest

from dsh_a2a.config.edit import entries
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.config.trust import is_in_doubt

GOOD = """\
peers:
  alice: {tokenEnv: A}
  bob: {tokenEnv: B}
agents:
  a:
    maxHops: 2
    trustedPeers: [alice]
    card: {public: false}
    remotes: [r]
  b:
    executor: echo
    trustedPeers: [bob]
remotes:
  r: {url: "http://127.0.0.1:1"}
"""


def started(home, text=GOOD):
    home.config_file.write_text(text)
    return Config(home)


def edited(config, text):
    config.home.config_file.write_text(text)
    return config.current().settings


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("maxHops: 2", "approvals: bash"),
        ("maxHops: 2", "aprovals: [bash]"),
        ("maxHops: 2", "provider: nowhere"),
        ("maxHops: 2", "patches: [no.yml]"),
        ("maxHops: 2", "isolation: {peerWorkspaces: {alice: /}}"),
        ("trustedPeers: [alice]", "trustedPeer: [alice]"),
        ("trustedPeers: [alice]", "trustedPeers: {bob: 1}"),
        ("{public: false}", "{pubic: false}"),
        ("{public: false}", "{public: maybe}"),
        ("card:", "crad:"),
    ],
)
def test_only_that_agent_is_broken_and_it_grants_nothing_new(home, old, new, is_live):
    text = GOOD.replace(old, new).replace("executor: echo", "executor: echo\n    maxHops: 9")
    config = started(home, GOOD if is_live else text)
    agents = edited(config, text).agents
    assert (config.error, list(config.agent_errors), agents["b"].max_hops) == (None, ["a"], 9)
    assert not (agents["a"].trusts("bob") or agents["a"].anonymous or agents["a"].card.public)
    assert agents["a"].trusts("alice") or "trustedPeer" in new
    assert not agents["a"].isolation.peer_workspaces
    assert edited(config, GOOD) == started(home).current().settings and not config.agent_errors


@pytest.mark.parametrize(
    "text",
    [
        GOOD.replace("maxHops: 2", "approvals: [bash"),
        GOOD.replace("maxHops: 2", "approvals: [bash]") + "nonsense: 1\n",
        GOOD.replace("maxHops: 2", "aprovals: [bash]") + "nonsense: 1\n",
        GOOD.replace("  a:\n", "  a: {approvals: [bash}\n"),
        GOOD.replace("maxHops: 2", "maxHops: 2\n\tapprovals: [bash]"),
        GOOD.replace("maxHops: 2", "maxHops: 2\n     approvals: [bash]"),
        GOOD.replace("maxHops: 2", "maxHops: 2\n    approvals [bash]"),
        GOOD.replace("maxHops: 2", "approvals:[bash]"),
        GOOD.replace("  a:\n", "  a:\n\tapprovals: [bash]\n"),
        GOOD.replace("[r]\n", "[r]\n  approvals: [bash]\n") + "nonsense: 1\n",
        GOOD.replace("maxHops: 2", "isolation: {sandbox: bubblewrap}") + "nonsense: 1\n",
        GOOD.replace("maxHops: 2", "budget: {tokensPerPeerPerDay: 5}") + "nonsense: 1\n",
    ],
)
def test_a_guard_in_a_refused_file_stops_its_agent(home, text):
    config = started(home)
    edited(config, text)
    assert config.error and list(config.agent_errors) == ["a"]


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(
    "line",
    ["approvals: [bash]", "aprovals: [bash]", "trustedPeers: [alice]", "isolation: {sandbox: bubblewrap}"],
)
def test_a_guard_that_is_indented_like_a_name_stops_the_agent_above_it(home, line, is_live):
    text = GOOD.replace("    trustedPeers: [alice]\n", "").replace("[r]\n", f"[r]\n  {line}\n")
    config = started(home, GOOD if is_live else text)
    agents = edited(config, text).agents
    assert (config.error, list(config.agent_errors), list(agents)) == (None, ["a"], ["a", "b"])
    assert "Indent it" in config.agent_errors["a"]
    assert not (line.startswith("trusted") and agents["a"].trusts("bob"))


def test_an_agent_may_be_named_like_a_key(home):
    config = started(home, GOOD.replace("  b:", "  model:\n  approvals:"))
    assert list(config.current().settings.agents) == ["a", "model", "approvals"] and not config.agent_errors
    agents = edited(config, GOOD.replace("  b:", "  model:\n  approvals:\n    typo: 1")).agents
    assert "approvals" in agents and list(config.agent_errors) == ["approvals"]


def test_a_file_that_is_cut_short_inside_an_agent_deletes_nothing(home):
    config = started(home)
    whole = config.current().settings
    for end in ("maxH", "trustedPe", "remotes: [r]\n", "executor: ec", "executor: echo\n"):
        settings = edited(config, GOOD[: GOOD.index(end) + len(end)])
        assert config.error and list(settings.agents) == ["a", "b"] and settings.remotes
        assert not settings.agents["a"].trusts("bob") and not settings.agents["b"].trusts("alice")
        assert edited(config, GOOD) == whole


def test_creating_what_was_missing_mends_the_agent(home):
    config = started(home, GOOD.replace("maxHops: 2", "patches: [p.yml]\n    skillDirs: [skills]"))
    (home.root / "p.yml").touch()
    config.current()
    assert "skillDirs" in config.agent_errors["a"] and "patches" not in config.agent_errors["a"]
    (home.root / "skills").mkdir()
    assert config.current().settings.agents["a"].patches == ["p.yml"] and not config.agent_errors


def test_of_two_agents_whose_folders_clash_the_one_that_changed_is_broken(home, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/p.yml").touch()
    text = GOOD.replace("maxHops: 2", "isolation: {peerWorkspaces: {alice: ../work}}")
    config = started(home, text)
    edited(config, text.replace("executor: echo", "patches: [../work/p.yml]"))
    assert list(config.agent_errors) == ["b"]
    assert list(Config(home).agent_errors) == ["a", "b"], "a start cannot tell which changed"


def test_commands_edit_around_a_broken_agent_and_break_no_other(home):
    config = started(home, GOOD.replace("maxHops: 2", "aprovals: [bash]\n    patches: [no.yml]"))
    token = entries.add_peer(home, "carol", agents=["b"])
    assert config.current().peer_for_token(token) == "carol"
    for name in ("a", "b"):
        with pytest.raises(ConfigError, match=f"agents.{name}.provider"):
            entries.edit_agent(home, name, {"provider": "nowhere"})
    entries.remove_agent(home, "b")
    entries.edit_agent(home, "a", {"aprovals": None})
    entries.edit_agent(home, "a", {"patches": None})
    assert list(config.current().settings.agents) == ["a"] and not config.agent_errors


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("name", ["my agent", "../x", "审查", "Tasks"])
def test_an_agent_with_a_bad_name_is_left_out_and_the_others_run(home, name, is_live):
    text = GOOD.replace("  b:", f"  {name}: {{executor: echo}}\n  b:").replace("maxHops: 2", "maxHops: 9")
    config = started(home, GOOD if is_live else text)
    agents = edited(config, text).agents
    assert (config.error, list(config.agent_errors), list(agents), agents["a"].max_hops) == (
        None,
        [name],
        ["a", "b"],
        9,
    )
    assert any(warning.startswith(f"agents.{name}: ") for warning in config.warnings)
    entries.edit_agent(home, "b", {"maxHops": 3})
    with pytest.raises(ConfigError, match=r"agents\.healthz"):
        entries.add_agent(home, "healthz", {})
    entries.remove_agent(home, name)
    assert config.current().settings.agents["b"].max_hops == 3 and not config.agent_errors


def test_of_two_names_that_differ_in_case_the_one_in_force_stays(home):
    config = started(home)
    assert list(edited(config, GOOD.replace("  a:", "  B: {}\n  a:")).agents) == ["a", "b"]
    assert list(config.agent_errors) == ["B"]
    assert list(Config(home).current().settings.agents) == ["a"], "a start cannot tell whose the data is"


def test_a_name_that_is_spoilt_by_a_live_edit_is_no_removal(home):
    config = started(home)
    assert list(edited(config, GOOD.replace("  b:", "  b!:")).agents) == ["a", "b"] and "agents.b!" in config.error


@pytest.mark.parametrize(
    "line",
    [
        "approvals: [bash]",
        "aprovals: [bash]",
        "trustedPeers: []",
        "isolation:\n  sandbox: bubblewrap",
        "sandbox: bubblewrap",
        "budget: {tokensPerPeerPerDay: 5}",
    ],
)
@pytest.mark.parametrize(("after", "above"), [("[r]\n", "a"), ("executor: echo\n", "b"), ("[bob]\n", "b")])
def test_a_guard_that_is_outdented_to_the_top_level_stops_the_agent_above_it(home, line, after, above):
    config = started(home)
    agents = edited(config, GOOD.replace(after, f"{after}{line}\n")).agents
    assert config.error and list(config.agent_errors) == [above] and "Indent it" in config.agent_errors[above]
    assert not (line.startswith("trusted") and agents[above].trusted_peers)
    assert edited(config, GOOD) == started(home).current().settings and not config.agent_errors


@pytest.mark.parametrize("line", ["maxRuntime: 3", "provders: {}", "nonsense: 1"])
def test_a_mistake_in_a_key_of_the_server_stops_no_agent(home, line):
    config = started(home)
    edited(config, GOOD.replace("[bob]\n", f"[bob]\n{line}\n"))
    assert config.error and not config.agent_errors


def test_a_peer_is_removed_though_an_agent_still_names_it(home):
    whole = GOOD.replace("[bob]", "[alice, bob]\n    isolation: {peerWorkspaces: {bob: ../bob}}")
    config, text = started(home, whole), whole.replace("  bob: {tokenEnv: B}\n", "")
    for saved in (text, text.replace("maxHops: 2", "maxHops: 3")):
        settings = edited(config, saved)
        assert (config.error, config.agent_errors, list(settings.peers)) == (None, {}, ["alice"])
        assert settings.agents["b"].trusted_peers == ["alice"] and not is_in_doubt(config, ("b", "bob"))
        assert sum("Peer bob was removed" in warning for warning in config.warnings) == 2
    edited(config, text.replace("[alice, bob]", "[alcie, bob]"))
    assert "alcie is not in peers" in config.agent_errors["b"]
    assert edited(config, whole).agents["b"].trusts("bob") and "was removed" not in str(config.warnings)


@pytest.mark.parametrize("was_last", [True, False])
def test_a_file_that_is_cut_short_among_its_peers_removes_none(home, was_last):
    peers, rest = GOOD.split("agents:")
    text = f"agents:{rest}{peers}"
    for length in range(text.index("peers:\n"), len(text) - len("}\n") + 1):
        config = started(home, text if was_last else GOOD)
        assert list(edited(config, text[:length]).peers) == ["alice", "bob"] and is_in_doubt(config, ("b", "bob"))
