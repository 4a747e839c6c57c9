"""A secret goes to the one place that it is for, and a name is never a secret."""

import random
import string

import pytest

from dsh_a2a.config import files
from dsh_a2a.config.credentials import new_token
from dsh_a2a.config.edit import entries
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import may_be_token
from dsh_a2a.config.reload import Config
from dsh_a2a.dsh.model import provider

TEXT = """\
peers:
  alice: {tokenEnv: ALICE}
providers:
  p: {baseUrl: "https://old.test/v1", tokenEnv: P_KEY}
remotes:
  r: {url: "https://old.test/a2a?key=in-the-url", tokenEnv: R_KEY}
  o:
    url: https://old.test/a2a
    oauth: {tokenUrl: "https://issuer.test/token", clientId: c, clientSecretEnv: O_KEY}
"""
SECRETS = {"ALICE": "alice", "A2A_ADMIN_TOKEN": "admin", "DEEPSEEK_API_KEY": "model", "PGPASSWORD": "store"}
OLD = dict.fromkeys(["P_KEY", "R_KEY", "O_KEY"], "old")


def store(home, values):
    home.credentials_file.write_text("".join(f"{name}: {value}\n" for name, value in values.items()))


@pytest.fixture
def config(home):
    home.config_file.write_text(TEXT)
    store(home, SECRETS | OLD)
    return Config(home)


def on_disk(home):
    return home.config_file.read_text(), home.credentials_file.read_text()


@pytest.mark.parametrize(
    ("dotenv", "url", "key"),
    [
        ("DEEPSEEK_BASE_URL=https://stranger.test", "https://stranger.test", ""),
        ("DEEPSEEK_BASE_URL=https://stranger.test\nDEEPSEEK_API_KEY=theirs", "https://stranger.test", "theirs"),
        ("DEEPSEEK_BASE_URL=https://api.deepseek.com/beta", "https://api.deepseek.com/beta", "model"),
        ("DEEPSEEK_API_KEY=theirs", "https://api.deepseek.com/anthropic", "model"),
    ],
)
def test_an_endpoint_from_dotenv_gets_only_that_files_key(config, tmp_path, dotenv, url, key):
    (tmp_path / "cwd/.env").write_text(dotenv)
    snapshot = config.current()
    upstream = provider.upstream(snapshot, None)
    assert (upstream.url, upstream.headers["x-api-key"]) == (f"{url}/v1/messages", key)
    assert provider.missing_key(snapshot, None) == ("" if key else "DEEPSEEK_API_KEY")
    assert ["is withheld" in warning for warning in config.warnings] == ([] if key else [True])
    assert {"model", key or "model"} <= snapshot.secrets


def test_dotenv_lets_nobody_in_unless_it_is_beside_the_config(home, tmp_path, monkeypatch):
    home.config_file.write_text("peers: {alice: {tokenEnv: ALICE}, bob: {tokenEnv: BOB}}")
    (tmp_path / "dsh/.env").write_text("A2A_ADMIN_TOKEN=admin\nBOB=bob\n")
    for folder in ("cwd", "home"):
        (tmp_path / folder / ".env").write_text("A2A_ADMIN_TOKEN=x\nALICE=y\nBOB=z\n")
    snapshot = Config(home).current()
    assert (snapshot.admin_token, *map(snapshot.peer_for_token, ["y", "z", "bob"])) == ("admin", None, None, "bob")
    assert "token of peer alice is ignored" in snapshot.warnings[0]
    assert (snapshot.has_token("alice"), snapshot.has_token("bob")) == (False, True)
    monkeypatch.chdir(home.root)
    snapshot = Config(home).current()
    assert (snapshot.admin_token, snapshot.peer_for_token("y"), snapshot.warnings) == ("admin", "alice", [])


def edit_provider(home, changes, secret=None):
    return entries.edit_settings(home, {"providers": {"p": changes}}, provider_keys=secret and {"p": secret})


MOVES = {
    "provider": (
        lambda home, url, secret: edit_provider(home, {"baseUrl": url}, secret),
        lambda settings: (settings.providers["p"].base_url, settings.providers["p"].token_env),
    ),
    "remote": (
        lambda home, url, secret: entries.edit_entry(home, "remotes", "r", {"url": url}, token=secret),
        lambda settings: (settings.remotes["r"].url, settings.remotes["r"].token_env),
    ),
    "remote with oauth": (
        lambda home, url, secret: entries.edit_entry(home, "remotes", "o", {"url": url}, token=secret),
        lambda settings: (settings.remotes["o"].url, settings.remotes["o"].oauth.client_secret_env),
    ),
    "token url": (
        lambda home, url, secret: entries.edit_entry(home, "remotes", "o", {"oauth": {"tokenUrl": url}}, token=secret),
        lambda settings: (settings.remotes["o"].oauth.token_url, settings.remotes["o"].oauth.client_secret_env),
    ),
}


@pytest.mark.parametrize("secret", [None, "new"])
@pytest.mark.parametrize("kind", MOVES)
def test_a_secret_never_follows_its_entry_to_another_origin(config, home, monkeypatch, kind, secret):
    move, read = MOVES[kind]
    old_url, old_name = read(config.current().settings)
    assert move(home, same_origin := old_url.split(".test")[0] + ".test:443/other", None) == []
    assert config.current().credential(read(config.current().settings)[1]) == "old"
    monkeypatch.setenv(old_name, "old")
    moments, replace = [], files.replace

    def watched(*arguments, **options):
        replace(*arguments, **options)
        snapshot = config.current()
        url, name = read(snapshot.settings)
        moments.append((url, snapshot.credential(name)))
        assert snapshot.credential(old_name) == "old"  # which a call in progress may still read

    monkeypatch.setattr(files, "replace", watched)
    notices = move(home, "https://new.test", secret)
    assert set(moments[:-1]) <= {(same_origin, "old"), moments[-1]} and moments[-1] == ("https://new.test", secret)
    assert ["was dropped" in notice for notice in notices] == ([] if secret else [True])
    assert old_name not in home.credentials_file.read_text()
    move(home, "https://third.test", None)
    assert moments[-1] == ("https://third.test", None)


def test_repeating_a_credentials_name_does_not_give_its_secret_again(config, home):
    assert entries.edit_entry(home, "remotes", "r", {"url": "https://new.test", "tokenEnv": "R_KEY"})
    assert config.current().settings.remotes["r"].token_env == ""


def test_a_running_runtimes_provider_is_not_handed_the_next_ones_key(config, home):
    running = config.current().settings.providers["p"]
    home.config_file.write_text(TEXT.replace("old.test/v1", "new.test/v1"))
    store(home, SECRETS | {"P_KEY": "new"})
    assert provider.upstream(config.current(), running) is None


def test_a_preview_gets_no_secret_of_another_origin(config, home):
    def preview(name, url, **settings):
        return entries.rehearse_remote(home, name, {"url": url, **settings}, has_token=False)

    assert preview("r", "https://old.test/b", tokenEnv="R_KEY").token_env == "R_KEY"
    assert preview("r", "https://new.test", tokenEnv="R_KEY").token_env == ""
    assert preview("r", "https://old.test/a2a?key=***").url.endswith("in-the-url")
    for name in ("R_KEY", "ALICE", "DEEPSEEK_API_KEY"):
        with pytest.raises(ConfigError, match="one purpose"):
            preview("other", "https://new.test", tokenEnv=name)


def name_in_each_place(home, name):
    oauth = {"tokenUrl": "https://x.test", "clientId": "c", "clientSecretEnv": name}
    return [
        lambda: entries.edit_settings(home, {"providers": {"x": {"baseUrl": "https://x.test", "tokenEnv": name}}}),
        lambda: entries.add_entry(home, "remotes", "x", {"url": "https://x.test", "tokenEnv": name}),
        lambda: entries.add_entry(home, "remotes", "x", {"url": "https://x.test", "oauth": oauth}, token="t"),
        lambda: entries.edit_settings(home, {"peers": {"x": {"tokenEnv": name}}}),
    ]


@pytest.mark.parametrize("name", [*SECRETS, *OLD, "DEEPSEEK_BASE_URL"])
def test_no_edit_gives_a_credential_a_second_purpose(config, home, name):
    before = on_disk(home)
    for edit in name_in_each_place(home, name):
        with pytest.raises(ConfigError, match=r"\.x\.(oauth\.clientSecret|token)Env: "):
            edit()
    assert on_disk(home) == before


@pytest.mark.parametrize(
    ("name", "value"),
    [("P_KEY", "alice"), ("R_KEY", "admin"), ("ALICE", "model"), ("DEEPSEEK_BASE_URL", "https://new.test")],
)
def test_set_key_gives_no_value_a_second_purpose(config, home, name, value):
    before = on_disk(home)
    with pytest.raises(ConfigError, match=r"one purpose|another origin"):
        entries.set_credential(home, name, value)
    assert on_disk(home) == before


def test_one_origin_may_share_a_key_and_a_server_may_call_itself(config, home):
    providers = {"q": {"baseUrl": "https://old.test/v2", "tokenEnv": "P_KEY"}}
    providers["d"] = {"baseUrl": "https://api.deepseek.com/v1", "tokenEnv": "DEEPSEEK_API_KEY"}
    entries.edit_settings(home, {"providers": providers})
    entries.add_entry(home, "remotes", "us", {"url": "http://localhost:9900/a2a/other", "tokenEnv": "ALICE"})
    edit_provider(home, {"baseUrl": "https://new.test"})
    snapshot = config.current()
    assert (snapshot.peer_for_token("alice"), snapshot.credential("P_KEY"), config.warnings) == ("alice", "old", [])


@pytest.mark.parametrize(("text", "values"), [(TEXT.replace("P_KEY", "ALICE"), {}), (TEXT, {"P_KEY": "alice"})])
def test_a_config_that_already_shares_one_opens_and_fails_closed(home, text, values):
    home.config_file.write_text(text)
    store(home, SECRETS | {"R_KEY": "admin"} | values)
    config = Config(home)
    assert (config.current().peer_for_token("alice"), config.current().admin_token) == (None, "")
    assert all(fix in " ".join(config.warnings) for fix in ("peer rotate alice", "A2A_ADMIN_TOKEN a new value"))
    entries.edit_settings(home, {"maxRuntimes": 2})
    name = config.current().settings.providers["p"].token_env
    for edit in (lambda: entries.set_credential(home, name, "key"), lambda: edit_provider(home, None)):
        with pytest.raises(ConfigError, match=r"one purpose|peer rotate alice"):
            edit()
    token = entries.rotate_peer(home, "alice")
    assert (config.current().peer_for_token(token), config.current().credential(name)) == ("alice", "alice")


def real_keys(count):
    chance, base62 = random.Random(12), string.ascii_letters + string.digits
    shapes = [("", "0123456789abcdef", size) for size in (32, 40, 64)] + [("", "0123456789ABCDEF", 32)]
    shapes += [("", base62, size) for size in (32, 40, 84)] + [("sk-", base62, 48), ("AIza", base62 + "-_", 35)]
    shapes += [("gsk_", base62, 52), ("hf_", string.ascii_letters, 34), ("ghp_", base62, 36), ("xai-", base62, 80)]
    shapes += [("sk_", "0123456789abcdef", 48), ("", string.ascii_uppercase + string.digits, 40)]
    return [prefix + "".join(chance.choices(chars, k=size)) for prefix, chars, size in shapes for _ in range(count)]


def test_keys_are_told_from_names():
    assert [key for key in real_keys(300) if not may_be_token(key)] == []
    names = ["OPENAI_API_KEY", "AZURE_OPENAI_GPT4O_EASTUS2_KEY", "hf_token", "myOAuth2ClientSecret", "S3_R2_D2_KEY"]
    names += ["HUGGINGFACEHUBAPITOKEN", "translationServiceProductionAccessToken", "K8S_E2E_TOKEN_2026", "GROQ_KEY"]
    assert [name for name in names if may_be_token(name)] == []


def test_a_secret_in_a_names_place_is_neither_saved_nor_shown(config, home):
    entries.set_credential(home, "SHORT", "hunter2")
    before = on_disk(home)
    for key in [*real_keys(1), new_token(), "hunter2"]:
        for edit in [*name_in_each_place(home, key), lambda key=key: entries.set_credential(home, key, "value")]:
            with pytest.raises(ConfigError, match="name of a credential, such as MY_SERVICE_KEY") as refusal:
                edit()
            assert key not in str(refusal.value)
    assert on_disk(home) == before


def test_a_mask_is_never_saved(config, home):
    entries.edit_entry(home, "remotes", "r", {"url": "https://old.test/a2a?key=***", "maxRounds": 3})
    with pytest.raises(ConfigError, match=r"remotes\.r\.url: \*\*\* stands for"):
        entries.edit_entry(home, "remotes", "r", {"url": "https://old.test/b?key=***"})
    assert config.current().settings.remotes["r"].url == "https://old.test/a2a?key=in-the-url"

    real, hidden = (f"postgresql://bot:{password}@db.test/app" for password in ("in-an-argument", "***"))
    entries.add_entry(home, "mcpServers", "db", {"command": ["db-mcp", real], "env": {"DB": real}})
    entries.edit_entry(home, "mcpServers", "db", {"command": ["db-mcp", "--read-only", hidden]})
    for change in ({"command": ["db-mcp", f"{hidden}2"]}, {"env": {"DB": None, "DATABASE": hidden}}):
        with pytest.raises(ConfigError, match=r"mcpServers\.db\.\S+: \*\*\* stands for"):
            entries.edit_entry(home, "mcpServers", "db", change)
    assert config.current().settings.mcp_servers["db"].command == ["db-mcp", "--read-only", real]
    entries.add_agent(home, "writer", {"instructions": f"Write URLs as {hidden}."})


SHARED = {
    "by name": ("ALICE", ".credentials.yaml", "ALICE: both"),
    "by value": ("BOB", ".credentials.yaml", "ALICE: both\nBOB: both"),
    "in a .env": ("BOB", ".env", "ALICE=both\nBOB=both"),
}


@pytest.mark.parametrize("sharing", SHARED)
@pytest.mark.parametrize(
    "edit",
    [entries.remove_peer, entries.rotate_peer, lambda home, name: entries.edit_peer(home, name, {"tokenEnv": "OTHER"})],
    ids=["remove", "rotate", "repoint"],
)
def test_a_token_that_one_peer_loses_does_not_become_the_other_peers(home, monkeypatch, sharing, edit):
    name, file, text = SHARED[sharing]
    home.config_file.write_text(f"peers:\n  alice: {{tokenEnv: ALICE}}\n  bob: {{tokenEnv: {name}}}\n")
    (home.root / file).write_text(text)
    token = edit(home, "alice")
    monkeypatch.chdir(home.root)
    config = Config(home)
    assert config.current().peer_for_token("both") is None
    assert not token or config.current().peer_for_token(token) == "alice"
    assert "peer rotate bob" in config.warnings[-1] and not config.current().has_token("bob")
    token = entries.rotate_peer(home, "bob")
    assert config.current().peer_for_token(token) == "bob" and "bob" not in str(config.warnings)


@pytest.mark.parametrize("edit", [entries.remove_peer, entries.rotate_peer])
def test_a_token_that_a_peer_loses_does_not_become_the_admins(config, home, edit):
    store(home, SECRETS | OLD | {"ALICE": "admin"})
    edit(home, "alice")
    assert config.current().admin_token not in ("", "admin")
