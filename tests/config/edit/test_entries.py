import random
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from dsh_a2a.config.edit import entries
from dsh_a2a.config.errors import ConfigError, NameTaken, NoSuchName
from dsh_a2a.config.reload import Config
from dsh_a2a.config.yaml_reader import parse
from dsh_a2a.config.yaml_writer import merged, rewrite

TEXT = """\
# Top.
maxRuntimes:   3   # spaced

peers:
    alice: {tokenEnv: A2A_PEER_ALICE}  # ops
    # The research team.
    bob:
        tokenEnv: A2A_PEER_BOB

# What we publish.
agents:
    default:
        trustedPeers:
        - alice  # since May
        - bob
        card:
            version: 1.10
            description: |
                Reviews code.
                # Not a comment
    solo:
        trustedPeers: [bob]  # only
        isolation: {peerWorkspaces: {bob: ../project}}
    open:
# The end.
"""
COMMENTS = ["# Top.", "# spaced", "# ops", "# What we publish.", "# since May", "# only", "# The end."]


@pytest.fixture
def config(home):
    home.config_file.write_text(TEXT)
    home.credentials_file.write_text("# Mine.\nA2A_PEER_ALICE: old-alice\nA2A_PEER_BOB: old-bob\n")
    return Config(home)


def test_a_peer_is_added_rotated_and_removed(config, home):
    token = entries.add_peer(home, "carol", agents=["default", "open"])
    agents = config.current().settings.agents
    assert config.current().peer_for_token(token) == "carol"
    assert [name for name, agent in agents.items() if agent.trusts("carol")] == ["default", "open"]
    assert token not in home.config_file.read_text()
    assert stat.S_IMODE(home.credentials_file.stat().st_mode) == 0o600
    rotated = entries.rotate_peer(home, "carol")
    assert list(map(config.current().peer_for_token, [token, rotated])) == [None, "carol"]
    entries.remove_peer(home, "carol")
    assert home.config_file.read_text() == TEXT
    assert home.credentials_file.read_text() == "# Mine.\nA2A_PEER_ALICE: old-alice\nA2A_PEER_BOB: old-bob\n"


def test_removing_peers_leaves_lists_empty_and_comments_in_place(config, home):
    entries.remove_peer(home, "bob")
    assert all(comment in home.config_file.read_text() for comment in COMMENTS)
    assert "trustedPeers: []  # only" in home.config_file.read_text()
    entries.remove_peer(home, "alice")
    agents = config.current().settings.agents
    assert config.error is None
    assert [agent.trusted_peers for agent in agents.values()] == [[], [], None]
    assert agents["solo"].isolation.peer_workspaces == {}


def test_similar_names_get_their_own_credentials(config, home):
    tokens = [entries.add_peer(home, name) for name in ("a-b", "a_b")]
    assert list(map(config.current().peer_for_token, tokens)) == ["a-b", "a_b"]


def disable_peer(home, name):
    entries.edit_peer(home, name, {"enabled": False})


def test_removing_a_misspelt_key_is_refused_unless_the_file_has_it(config, home):
    with pytest.raises(ConfigError, match="Did you mean allowHosts"):
        entries.edit_agent(home, "open", {"isolation": {"allowHost": None}})
    entries.edit_agent(home, "open", {"isolation": {"allowHosts": None}, "card": {"provider": None}})
    home.config_file.write_text(TEXT + "misspelt: 1\n")
    entries.edit_settings(home, {"misspelt": None})
    assert home.config_file.read_text() == TEXT


@pytest.mark.parametrize(
    "text",
    [
        "peers:\n  bob: {tokenEnv: A2A_PEER_BOB}\n",
        "peers:\n  bob: {tokenEnv: A2A_PEER_BOB}\n  al: {tokenEnv: AL}\nremotes:\n  bob: {url: 'https://b.test'}\n",
    ],
    ids=["the only peer", "a remote has its name"],
)
def test_a_peer_whose_token_is_kept_elsewhere_is_revoked_in_a_file_that_does_not_parse(home, monkeypatch, text):
    monkeypatch.setenv("A2A_PEER_BOB", "old-bob")
    home.config_file.write_text(text)
    config = Config(home)
    home.config_file.write_text(text + 'logLevel: "open\n')
    assert config.current().peer_for_token("old-bob") == "bob"
    entries.remove_peer(home, "bob")
    assert config.current().peer_for_token("old-bob") is None


def test_top_level_settings(config, home):
    entries.edit_settings(home, {"maxRuntimes": 5, "retentionDays": 0.5})
    assert (config.current().settings.max_runtimes, config.current().settings.retention_days) == (5, 0.5)
    assert "maxRuntimes: 5   # spaced" in home.config_file.read_text()


def test_agents(config, home):
    entries.add_agent(home, "new", {"executor": "echo"})
    entries.add_agent(home, "no", {"trustedPeers": ["alice"]})
    entries.edit_agent(home, "default", {"card": {"name": "审查: #1\n", "description": None}, "maxHops": 0})
    entries.edit_agent(home, "open", {"enabled": False})
    agents = config.current().settings.agents
    assert (agents["new"].trusted_peers, agents["no"].trusted_peers, agents["open"].enabled) == ([], ["alice"], False)
    card = agents["default"].card
    assert (card.name, card.description, card.version, agents["default"].max_hops) == ("审查: #1\n", "", "1.10", 0)
    entries.edit_agent(home, "open", {"enabled": True})
    assert config.current().settings.agents["open"].enabled
    for name in agents:
        entries.remove_agent(home, name)
    assert config.current().settings.agents == {}


def test_a_new_remote_and_its_grants_are_one_edit(config, home):
    with pytest.raises(NoSuchName):
        entries.add_entry(home, "remotes", "tr", {"url": "https://t.test/"}, agents=["open", "nobody"])
    with pytest.raises(ConfigError, match="tokenEnv"):
        entries.add_entry(
            home, "remotes", "tr", {"url": "https://t.test/", "tokenEnv": ["A"]}, token="first", agents=["open"]
        )
    entries.add_entry(home, "remotes", "tr", {"url": "https://t.test/"}, token="first", agents=["open", "open"])
    assert config.current().settings.agents["open"].remotes == ["tr"]


def test_a_remotes_token_stays_out_of_the_config(config, home):
    entries.add_entry(home, "remotes", "tr", {"url": "https://t.test/"}, token="first\n")
    entries.edit_agent(home, "open", {"remotes": ["tr"]})
    assert config.current().credential(config.current().settings.remotes["tr"].token_env) == "first"
    entries.edit_entry(home, "remotes", "tr", {"timeoutMs": 5}, token="'second\" #")
    assert config.current().credential("A2A_OUTBOUND_TR") == "'second\" #"
    assert "second" not in home.config_file.read_text()
    entries.remove_entry(home, "remotes", "tr")
    assert config.current().credential("A2A_OUTBOUND_TR") is None
    assert config.current().settings.agents["open"].remotes == []


def test_credentials_outlive_a_key_that_is_pointed_elsewhere(config, home):
    entries.set_credential(home, "OTHER", "0123")
    entries.edit_peer(home, "bob", {"tokenEnv": "OTHER"})
    assert config.current().peer_for_token("0123") == "bob"
    assert config.current().credential("A2A_PEER_BOB") == "old-bob"


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (lambda home: entries.add_peer(home, "bob"), NameTaken),
        (lambda home: entries.add_peer(home, "Bob"), ConfigError),
        (lambda home: entries.add_peer(home, "x\ny: z"), ConfigError),
        (lambda home: entries.add_peer(home, "carol", agents=["nobody"]), NoSuchName),
        (lambda home: entries.rotate_peer(home, "carol"), NoSuchName),
        (lambda home: entries.edit_agent(home, "solo", {"trustedPeers": ["carol"]}), ConfigError),
        (lambda home: entries.edit_agent(home, "solo", {"maxHop": 1}), ConfigError),
        (lambda home: entries.add_entry(home, "remotes", "r", {"url": "nowhere"}, token="t"), ConfigError),
        (
            lambda home: entries.add_entry(
                home, "remotes", "r", {"url": "http://r.test", "tokenEnv": "A2A_PEER_BOB"}, token="t"
            ),
            ConfigError,
        ),
        (lambda home: entries.set_credential(home, "A", "two\nlines"), ConfigError),
    ],
)
def test_a_refused_edit_writes_nothing(config, home, edit, error):
    secrets = home.credentials_file.read_text()
    with pytest.raises(error):
        edit(home)
    assert (home.config_file.read_text(), home.credentials_file.read_text()) == (TEXT, secrets)


@pytest.mark.parametrize(
    "mistake",
    [
        ("maxRuntimes", "maxRuntime"),
        ("3   #", '"3 #'),
        ("version: 1.10", "version: [1"),
        ("peers:\n", "peers:\n    x: {\n"),
    ],
)
@pytest.mark.parametrize("revoke", [entries.remove_peer, entries.rotate_peer, disable_peer])
def test_revocation_succeeds_beside_a_mistake(config, home, mistake, revoke):
    home.config_file.write_text(TEXT.replace(*mistake))
    with pytest.raises(ConfigError):
        entries.add_peer(home, "carol")
    revoke(home, "bob")
    assert list(map(config.current().peer_for_token, ["old-alice", "old-bob"])) == ["alice", None]
    home.config_file.write_text(home.config_file.read_text().replace(*reversed(mistake)))
    assert Config(home).current().peer_for_token("old-bob") is None


def test_rotation_succeeds_in_a_broken_credentials_file(config, home):
    home.credentials_file.write_text('refs:\n  X: "open\n  A2A_PEER_BOB: old-bob\n')
    token = entries.rotate_peer(home, "bob")
    assert list(map(config.current().peer_for_token, [token, "old-bob"])) == ["bob", None]


def test_link_mode_and_line_ends_are_kept(home, tmp_path):
    target = tmp_path / "kept-in-git.yaml"
    target.write_bytes(("\ufeff" + TEXT).replace("\n", "\r\n").encode())
    target.chmod(0o640)
    home.config_file.symlink_to(target)
    disable_peer(home, "bob")
    expected = "\ufeff" + TEXT.replace("A2A_PEER_BOB\n", "A2A_PEER_BOB\n        enabled: false\n")
    assert target.read_bytes() == expected.replace("\n", "\r\n").encode()
    assert home.config_file.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640


def test_concurrent_edits_all_land(home):
    names = [f"p{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        tokens = list(pool.map(lambda name: entries.add_peer(home, name), names))
    assert list(map(Config(home).current().peer_for_token, tokens)) == names


def test_an_edit_does_not_spread_through_an_anchor(home):
    home.config_file.write_text("agents:\n  a: &same\n    maxHops: 1\n  b: *same\n")
    entries.edit_agent(home, "b", {"maxHops": 2})
    assert [agent.max_hops for agent in Config(home).current().settings.agents.values()] == [1, 2]
    home.config_file.write_text("agents:\n  a: &same\n    maxHops: 1\n  b: *same\n")
    with pytest.raises(ConfigError, match="anchor"):
        entries.edit_agent(home, "a", {"maxHops": 2})


def test_any_change_gives_exactly_the_merged_data():
    chance = random.Random(2)
    words = ["alice", "bob", "a b", "", "null", "1.0", "#", "x: y", "- z", "多\n行", "'\"", "\x85", "[", "*a", "🙂"]

    def change(old, depth):
        if isinstance(old, dict) and old and chance.random() < 0.8:
            return {key: change(old.get(key), depth + 1) for key in chance.sample([*old, "new"], 2)}
        some = chance.sample(words, chance.randrange(3))
        return chance.choice([None, chance.choice(words), some, dict.fromkeys(some, "v")]) if depth else {}

    for _ in range(25):
        text = TEXT
        for _ in range(3):
            changes = change(parse(text), 0)
            expected, text = merged(parse(text), changes), rewrite(text, changes)
            assert (parse(text) or {}) == expected
        assert "# Top." in text and "# The end." in text
