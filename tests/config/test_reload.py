import asyncio
import logging
import os
import threading

import pytest

from dsh_a2a.config import reload, yaml_reader
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import Settings

ALICE, BOB, NEW = "alice-0123456789abcdef", "bob-0123456789abcdef", "new-0123456789abcdef"
BOB_LINE = "  bob: {tokenEnv: A2A_PEER_BOB}\n"
GOOD = f"""\
maxRuntimes: 3
peers:
  alice: {{tokenEnv: A2A_PEER_ALICE}}
{BOB_LINE}agents:
  default:
    maxHops: 2
    trustedPeers: [alice, bob]
  other:
    executor: echo
    anonymous: true
"""
SECRETS = f"version: 1\nrefs:\n  A2A_PEER_ALICE: {ALICE}\n  A2A_PEER_BOB: {BOB}\n  A2A_SPARE: spare\n"


@pytest.fixture
def config(home):
    home.config_file.write_text(GOOD)
    home.credentials_file.write_text(SECRETS)
    return Config(home)


def reaches(config, token):
    snapshot = config.current()
    agent, peer = snapshot.settings.agents["default"], snapshot.peer_for_token(token)
    return bool(peer and agent.enabled and agent.trusts(peer))


def test_a_missing_file_means_defaults_and_listen_overrides(home):
    assert Config(home).current().settings == Settings()
    assert Config(home, listen="127.0.0.1:1").current().settings.listen == "127.0.0.1:1"
    with pytest.raises(ConfigError, match="listen: Write it as HOST:PORT"):
        Config(home, listen="nonsense")


def test_the_snapshot_stays_the_same_object_until_something_changes(config, home):
    first = config.current()
    home.config_file.write_text(GOOD + "# only a comment\n")
    assert config.current() is first
    assert first.redactor(True) is first.redactor(True)
    home.config_file.write_text(GOOD.replace("maxRuntimes: 3", "maxRuntimes: 4"))
    assert (config.current().settings.max_runtimes, first.settings.max_runtimes) == (4, 3)


def test_rapid_edits_of_the_same_size_are_all_seen(config, home):
    for number in range(100, 200):
        home.credentials_file.write_text(f"A2A_PEER_BOB: t{number}\n")
        assert config.current().peer_for_token(f"t{number}") == "bob"


async def test_files_are_looked_at_once_in_each_turn_of_the_loop(config, home, monkeypatch):
    config.current()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", None)
        assert reaches(config, BOB)
    home.credentials_file.write_text(SECRETS.replace(BOB, NEW))
    await asyncio.sleep(0)
    assert reaches(config, NEW) and not reaches(config, BOB)


async def test_a_server_reads_a_large_file_off_the_loop_and_each_request_sees_the_edits_before_it(
    config, home, monkeypatch
):
    config, padding = Config(home, serving=True), "#" * reload.MAX_INLINE_BYTES
    before, parse, reading, may_finish = config.current(), yaml_reader.parse, threading.Event(), threading.Event()

    def slow_parse(text):
        reading.set()
        assert may_finish.wait(30)
        return parse(text)

    monkeypatch.setattr(yaml_reader, "parse", slow_parse)
    home.config_file.write_text(GOOD.replace("maxRuntimes: 3", "maxRuntimes: 4") + padding)
    config.expire()
    first, leaves = asyncio.create_task(config.refreshed()), asyncio.create_task(config.refreshed())
    await asyncio.to_thread(reading.wait)
    leaves.cancel()
    home.config_file.write_text(GOOD.replace("[alice, bob]", "[alice]"))  # small, but behind a large one
    second = asyncio.create_task(config.refreshed())
    await asyncio.sleep(0)
    assert config.current() is before and not first.done() and not second.done()
    may_finish.set()
    assert not (await second).settings.agents["default"].trusts("bob") and await first is not before


MISTAKES = {
    "unknown key": lambda text: text + "nonsense: 1\n",
    "wrong type": lambda text: text.replace("maxRuntimes: 3", "maxRuntimes: many"),
    "open quote above": lambda text: text.replace("maxRuntimes: 3", 'maxRuntimes: "3'),
    "open bracket in the agent": lambda text: text.replace("maxHops: 2", "maxHops: [2"),
    "tab in the agent": lambda text: text.replace("    executor", "\texecutor"),
    "tab": lambda text: text.replace("agents:\n", "agents:\n\tstray: 1\n"),
    "duplicate key": lambda text: text + "maxRuntimes: 5\n",
    "another peer's line": lambda text: text.replace("peers:\n", "peers:\n  carol: {tokenEnv: [\n"),
    "stray text": lambda text: text.replace("peers:\n", "}{\npeers:\n"),
}
REVOCATIONS = {
    "removed": (BOB_LINE, ""),
    "commented out": (BOB_LINE, f"#{BOB_LINE}"),
    "disabled": ("A2A_PEER_BOB}", "A2A_PEER_BOB, enabled: false}"),
    "disabled with a typo": ("A2A_PEER_BOB}", "A2A_PEER_BOB, enable: false}"),
    "other credential": ("A2A_PEER_BOB", "A2A_SPARE"),
    "no longer trusted": ("[alice, bob]", "[alice]"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize("revocation", REVOCATIONS)
def test_a_mistake_elsewhere_does_not_stop_a_revocation(config, home, mistake, revocation):
    home.config_file.write_text(MISTAKES[mistake](GOOD.replace(*REVOCATIONS[revocation])))
    assert reaches(config, ALICE) and not reaches(config, BOB)
    assert config.error
    home.config_file.write_text(GOOD)
    assert reaches(config, BOB) and config.error is None


@pytest.mark.parametrize("mistake", [name for name in MISTAKES if "in the agent" not in name])
def test_a_bad_edit_changes_nothing_and_is_logged_once(config, home, mistake, caplog):
    before = config.current()
    for _ in range(2):
        home.config_file.write_text(MISTAKES[mistake](GOOD))
        assert config.current() is before
    assert [record.reason for record in caplog.records if record.levelno == logging.ERROR] == [config.error]


@pytest.mark.parametrize(
    "entry",
    [
        "  bob: {tokenEnv: A2A_PEER_BOB, budget: {costPerMonth: $50}}\n",
        "  bob: {tokenEnv: A2A_PEER_BOB, budget: {tokensPerPeerPerDay: 5}}\n",
        BOB_LINE + "  budget: {tokensPerDay: 5}\n",
    ],
)
def test_a_peer_whose_budget_is_miswritten_is_shut_out(config, home, entry):
    home.config_file.write_text(GOOD.replace(BOB_LINE, entry))
    assert reaches(config, ALICE) and not reaches(config, BOB)


def test_a_log_handler_can_read_the_config_during_a_reload(config, home, monkeypatch):
    seen = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: seen.append((config.current(), config.latest))
    monkeypatch.setattr(logging.getLogger("dsh_a2a.config.reload"), "handlers", [handler])
    home.config_file.write_text(GOOD + "nonsense: 1\n")
    snapshot = config.current()
    assert seen == [(snapshot, snapshot)]


def test_a_refused_edit_grants_nothing_but_can_close_an_agent(config, home):
    text = GOOD.replace("    trustedPeers: [alice, bob]\n", "    enabled: false\n").replace("anonymous: true", "x: 1")
    home.config_file.write_text(text.replace("peers:\n", "x: 1\npeers:\n  carol: {tokenEnv: A2A_SPARE}\n"))
    agents = config.current().settings.agents
    assert config.current().peer_for_token("spare") is None
    assert agents["default"].trusted_peers == ["alice", "bob"]
    assert not agents["default"].enabled and not agents["other"].anonymous


def test_a_file_that_is_gone_or_cut_short_is_not_taken_for_no_agents(config, home):
    before = config.current()
    home.config_file.unlink()
    assert config.current() is before and "missing or empty" in config.error
    for length in range(GOOD.index("default:") + len("default")):
        home.config_file.write_text(GOOD[:length])
        assert [agent.enabled for agent in config.current().settings.agents.values()] == [True, True], GOOD[:length]
        assert config.error
    home.config_file.write_text("agents: {}\n")
    assert config.current().settings.agents == {} and config.error is None


def test_unreadable_peers_are_reported_as_not_applied(config, home):
    home.config_file.write_text("peers: [unclosed\n")
    assert reaches(config, BOB)
    assert "not even a removal" in config.error


def test_listeners_wait_for_a_restart(config, home):
    home.config_file.write_text(GOOD + "listen: 127.0.0.1:1\nheartbeatMs: 7\n")
    settings = config.current().settings
    assert (settings.listen, settings.heartbeat_ms, config.needs_restart) == ("127.0.0.1:9900", 7, ["listen"])
    home.config_file.write_text(GOOD)
    config.current()
    assert config.needs_restart == []


def test_a_shared_token_identifies_nobody(config, home):
    home.credentials_file.write_text(SECRETS.replace(BOB, ALICE))
    assert [config.current().peer_for_token(token) for token in (ALICE, "", "\ud800")] == [None] * 3
    assert "alice and bob share a token" in config.warnings[0]


@pytest.mark.parametrize(
    "line", ["", f"  A2A_PEER_BOB: {NEW}\n", f'  A2A_PEER_BOB: "{NEW}\n', f"# A2A_PEER_BOB: {BOB}\n"]
)
def test_a_broken_credentials_file_still_revokes(config, home, line, monkeypatch):
    monkeypatch.setenv("A2A_PEER_BOB", BOB)
    home.credentials_file.write_text(SECRETS.replace(f"  A2A_PEER_BOB: {BOB}\n", line) + "  OTHER: [\n")
    assert reaches(config, ALICE) and not reaches(config, BOB)
    assert ".credentials.yaml" in config.error and "0123456789" not in config.error


def test_secrets_are_every_configured_credential(home, monkeypatch):
    names = ["DEEPSEEK_API_KEY", "A2A_ADMIN_TOKEN", "PEER", "PROVIDER", "REMOTE", "CLIENT"]
    for name in [*names, "UNRELATED"]:
        monkeypatch.setenv(name, name.lower())
    home.config_file.write_text("""
        store: postgresql://a2a:p%40ss@db/a2a
        peers: {p: {tokenEnv: PEER, enabled: false}}
        providers: {local: {baseUrl: "http://127.0.0.1:1/v1", tokenEnv: PROVIDER}}
        remotes:
          r: {url: "http://127.0.0.1:1", tokenEnv: REMOTE}
          s: {url: "http://127.0.0.1:1", oauth: {tokenUrl: "http://127.0.0.1:1", clientId: c, clientSecretEnv: CLIENT}}
    """)
    snapshot = Config(home).current()
    assert snapshot.secrets == {*map(str.lower, names), "p%40ss", "p@ss"}
    assert snapshot.peer_for_token("peer") is None
