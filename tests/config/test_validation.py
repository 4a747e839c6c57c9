import random
import re
from pathlib import Path

import pytest
from msgspec import inspect

from dsh_a2a.config.broken_agents import plain
from dsh_a2a.config.credentials import new_token
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import Settings

PEERS = "peers: {alice: {tokenEnv: A}, bob: {tokenEnv: B}}\n"
REFERENCE = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()


def load(home, text):
    home.config_file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return Config(home).current().settings


def refusal(home, text):
    """Why the file is refused, or an agent's name, or else why its agent `a` is."""
    try:
        settings = load(home, text)
    except ConfigError as error:
        return str(error)
    if misnamed := [error for name, error in Config(home).agent_errors.items() if name not in settings.agents]:
        return "\n".join(misnamed)
    assert "a" in settings.agents and not re.search(r"a2a_|sk-", repr(plain(settings.agents["a"])))
    return settings.agents["a"].error


def agent(body):
    return f"{PEERS}agents: {{a: {{{body}}}}}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max_runtimes: 1", "max_runtimes: Unknown key. Did you mean maxRuntimes?"),
        ("trustedPeers: []", "move it under agents.<name>"),
        (agent("trustedPeer: []"), "agents.a.trustedPeer: Unknown key. Did you mean trustedPeers?"),
        ("maxRuntimes: -1", "maxRuntimes: Expected a whole number from 0"),
        ("heartbeatMs: 2s", "with no unit"),
        ("retentionDays: .nan", "retentionDays: Expected a number"),
        (agent("enabled: "), "agents.a.enabled: It has no value. Expected true or false"),
        (agent("trustedPeers: alice"), "agents.a.trustedPeers: Expected a list"),
        (agent("sendMode: fast"), "one of block, immediate"),
        ("remotes: {r: {}}", "remotes.r.url: This key is required"),
        ("- a", "Expected `key: value` lines"),
        ("prices: {m: {input: 1}}", "prices.m.output: This key is required"),
        ("prices: {m: {input: $1, output: 1}}", "prices.m.input: Expected a number from 0"),
        ("prices: {m: {input: 0.0000002, output: 1}}", "prices.m.input: Write the price of a million tokens"),
        ("basePath: a2a", "basePath: It must start with /"),
        ("basePath: /a/../b", "basePath: It must start with /"),
        ('protocolVersions: ["0.3"]', "protocolVersions: Write"),
        ('protocolVersions: ["1.0", "0.2"]', "protocolVersions: Write"),
        ("peers: {../x: {tokenEnv: A}}", "peers.../x: A name is"),
        ("peers: {-anonymous-: {tokenEnv: A}}", "A name is"),
        ("agents: {审查: {}}", "agents.审查: A name is"),
        ("agents: {a: {}, A: {}}", "agents.A: It differs from a only in case"),
        ("agents: {Tasks: {}}", "agents.Tasks: This name is one of the server's own routes"),
        ("peers: {a: {tokenEnv: 1-x}}", "peers.a.tokenEnv: Write the name of a credential"),
        ("peers: {a: }", "peers.a: This peer has no way to sign in"),
        ("peers: {a: {tokenEnv: X}, b: {tokenEnv: X}}", "peers.b.tokenEnv: It is the same as in peers.a"),
        ("peers: {a: {tokenEnv: A2A_ADMIN_TOKEN}}", "That is the admin token"),
        ("peers: {a: {jwt: {issuer: i, audience: a, subject: s, jwksUrl: 'http://x.test/'}}}", "jwksUrl: Use https"),
        (agent("trustedPeers: [alcie]"), "alcie is not in peers. Add it there or remove it. Did you mean alice?"),
        (agent("isolation: {peerWorkspaces: {carol: x}}"), "peerWorkspaces: carol is not in peers"),
        (agent("remotes: [r]"), "agents.a.remotes: r is not in remotes"),
        (agent("provider: local"), "agents.a.provider: local is not in providers"),
        (agent("card: {skills: [{id: s}]}, skillExecutors: {t: echo}"), "skillExecutors: t is not in card.skills"),
        (agent("card: {skills: [{id: s}], extendedSkills: [{id: s}]}"), "extendedSkills[0].id: Another skill"),
        (agent("executor: sesion"), "Did you mean session?"),
        (agent("skillExecutors: {s: package.function}"), "skillExecutors.s: Write session, subagent, echo or"),
        (agent("push: {allowHosts: ['https://x.test/']}"), "push.allowHosts[0]: Write a host name"),
        (agent("patches: [no.yml]"), "agents.a.patches[0]: There is no file at"),
        (agent("skillDirs: [config.yaml]"), "agents.a.skillDirs[0]: There is no folder at"),
        (agent("skillDirs: [~nobody-at-all/x]"), "an unknown user"),
        (agent("anonymous: true, isolation: {sandbox: none}"), "isolation.sandbox: Anonymous callers"),
        (agent("anonymous: true, remotes: [r]") + "remotes: {r: {url: 'http://x.test'}}", "cannot use remotes"),
        ("listen: 9900", "listen: Write it as HOST:PORT"),
        ("listen: 127.0.0.1:99999", "listen: Write it as HOST:PORT"),
        ("listen: 0.0.0.0:9901", "adminListen: listen has the same port"),
        ("adminListen: 0.0.0.0:9901", "adminListen: It must be a loopback address"),
        ("metricsListen: 0.0.0.0:9900", "metricsListen: listen has the same port"),
        ("peers: {p: {tokenEnv: A2A_METRICS_TOKEN}}", "That is the metrics token"),
        ("trustedProxies: [0.0.0.0/0]", "every caller could name its own address"),
        ("trustedProxies: [nginx]", "Write an address or a network"),
        ("publicUrl: agents.example.com", "publicUrl: Write a whole http or https URL"),
        ("store: mysql://db", "store: Write a postgresql:// URL"),
        ("tls: {certFile: c, keyFile: k}", "tls.keyFile: There is no file"),
        ("listen: a:1\nlisten: a:2", "Line 2 is a duplicate of the key on line 1"),
        ("agents:\n\tdefault:", "line 2, column 1. Replace the tab with spaces"),
        ("agents:\n  a:\n    preset：x\n    model: y", "full-width colon"),
        ('store: "C:\\data"', "use single quotes"),
        ("```yaml\nlisten: a:1\n```", "Markdown fence"),
        ("listen:\xa0a:1\n\n# Who may call.\npeers:\n", "no-break"),
        ("a: &a [*a]", "an alias refers to itself"),
        ("a: " + "[" * 600, "valid YAML"),
        ("listen: a:1".encode("utf-16"), "is not UTF-8 text"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusals_name_the_key_and_the_fix(home, text, expected):
    assert expected in refusal(home, text)


@pytest.mark.parametrize(
    "text",
    [
        "peers: {a: {tokenEnv: %s}}",
        "peers: {a: {token: %s}}",
        "peers: {a: %s}",
        "peers: {a: {tokenEnv:%s}}",
        "peers: {a: {tokenEnv: A, %s}}",
        "remotes: {r: {url: 'https://u:%s@x.test'}}",
        "store: mysql://u:%s@db",
        "tls: {certFile: c, keyFile: %s}",
        agent("trustedPeers: [%s]"),
        "agents: {'%s!': {}}",
    ],
)
def test_a_pasted_token_is_refused_and_not_shown(home, text):
    tokens = [new_token(), "sk-" + "9f8e7d6c" * 4, "f3a9c1d07b5e4862a1c9e0d3b7f5a284", "Xk3vQ9mZr7LpT2wYb8NcHd4S"]
    for token in tokens:
        assert token not in refusal(home, text.replace("%s", token))


def test_ordinary_names_are_not_taken_for_tokens(home):
    names = ["A2A_PEER_B2B_TEAM_2", "MY_COMPANY_OAUTH2_CLIENT_SECRET", "translationServiceToken", "K8S_E2E_TOKEN_2026"]
    text = "peers:\n" + "".join(f"  {name}: {{tokenEnv: {name}}}\n" for name in names)
    assert load(home, text).credential_names() == names


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("isolation: {peerWorkspaces: {alice: .}}", "would expose the home"),
        ("isolation: {peerWorkspaces: {alice: /}}", "would expose the home"),
        ("isolation: {peerWorkspaces: {alice: ../link}}", "would expose the home"),
        ("isolation: {peerWorkspaces: {alice: ../dsh}}", "would expose your DSH home"),
        ("isolation: {workspaceRoot: ../dsh/profiles}", "is inside your DSH home"),
        ("isolation: {workspaceRoot: runtimes}", "would expose|is inside the home's own data"),
        ("isolation: {peerWorkspaces: {alice: ../vault}}", "would expose credentials"),
        ("isolation: {peerWorkspaces: {alice: workspaces}}", "would expose other peers' workspaces"),
        ("isolation: {peerWorkspaces: {alice: workspaces/a/bob}}", "is also another peer's workspace"),
        ("isolation: {peerWorkspaces: {alice: ../p, bob: ../p/}}", "is also another peer's workspace"),
        ("isolation: {peerWorkspaces: {alice: ../p, bob: ../p/sub}}", "is inside the workspace that"),
        ("patches: [../p/x.yml], isolation: {peerWorkspaces: {alice: ../p}}", "would expose a patch"),
        ("skillDirs: [.]", r"skillDirs\[0\]: Peers can read this folder"),
    ],
)
def test_a_workspace_exposes_nothing(home, tmp_path, body, expected):
    (tmp_path / "link").symlink_to(home.root)
    for file in ("vault/secrets.yaml", "p/x.yml"):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).touch()
    home.credentials_file.symlink_to(tmp_path / "vault/secrets.yaml")
    assert re.search(expected, refusal(home, agent(body)))


@pytest.mark.parametrize(("key", "expected"), [("jwksTokenFile", "the token for"), ("jwksCaFile", "the authority of")])
def test_no_workspace_holds_a_file_that_an_issuers_keys_are_fetched_with(home, tmp_path, key, expected):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/file").touch()
    rule = f"{{issuer: i, audience: a, subject: s, jwksUrl: 'https://x.test', {key}: ../p/file}}"
    text = f"peers: {{job: {{jwt: {rule}}}}}\nagents: {{a: {{isolation: {{peerWorkspaces: {{job: ../p}}}}}}}}"
    assert f"would expose {expected}" in refusal(home, text)


def test_deliberate_sharing_is_allowed(home, tmp_path):
    (tmp_path / "dsh/skills").mkdir()
    text = f"""{PEERS}agents:
      a: {{isolation: {{workspaceMode: shared, peerWorkspaces: {{alice: ../p, bob: ../p}}}}}}
      b: {{isolation: {{peerWorkspaces: {{alice: ../q}}}}, skillDirs: [../dsh/skills]}}
      c: {{isolation: {{peerWorkspaces: {{alice: ../q}}, workspaceRoot: ..}}}}
      d: {{isolation: {{workspaceMode: shared}}}}
    """
    assert list(load(home, text).agents) == ["a", "b", "c", "d"] and not Config(home).agent_errors


SAMPLE = """\
peers:
  007: {tokenEnv: A}
agents:
  default:
  closed: &base
    trustedPeers:
    card:
      version: 1.10
      name: 代码审查 🙂
      description: >
        Reviews
        code.
      public: no
      extensions: [{uri: "urn:x", params: {n: 1.5, flag: true, text: "1"}}]
  copy: {<<: *base, maxHops: 1_0}
remotes:
"""


@pytest.mark.parametrize("saved", [SAMPLE, "\ufeff" + SAMPLE.replace("\n", "\r\n"), f"---\n{SAMPLE}...\n"])
def test_files_as_people_save_them(home, saved):
    settings = load(home, saved)
    default, closed, copy = settings.agents.values()
    assert default.trusts("007") and not closed.trusts("007") and not copy.trusts("007")
    card = copy.card
    assert (card.version, card.name, card.description, card.public) == ("1.10", "代码审查 🙂", "Reviews code.\n", False)
    assert card.extensions[0].params == {"n": 1.5, "flag": True, "text": "1"}
    assert copy.max_hops == 10


def test_a_damaged_file_never_breaks_a_running_config(home):
    chance = random.Random(1)
    load(home, SAMPLE)
    config, refused = Config(home), 0
    for _ in range(120):
        at = chance.randrange(len(SAMPLE))
        damage = chance.choice([*"\t\n\"'[]{}:,&*!|>%@#?-\\ \0\x85", "", "<<: ", "? ", "!!set "])
        home.config_file.write_text(SAMPLE[:at] + damage + SAMPLE[at + chance.randrange(4) :])
        assert config.current().settings.agents
        refused += bool(config.error or config.agent_errors)
    assert refused > 40


def keys(kind):
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield field.encode_name
            yield from keys(field.type)
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)):
        if inner:
            yield from keys(inner)


def test_the_reference_has_every_key_and_its_example_loads(home):
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
    assert set(keys(inspect.type_info(Settings))) - documented == set()
    assert load(home, re.search(r"```yaml\n(.*?)```", REFERENCE, re.DOTALL)[1]).agents
    assert not Config(home).agent_errors
