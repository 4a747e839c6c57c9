import pytest

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.reload import Config

SECRET = "Zq7secretXw9"


def test_layers_in_order(home, tmp_path, monkeypatch):
    home.credentials_file.write_text("version: 1\nrefs: {A: ours, B: ''}\n")
    (tmp_path / "dsh/.credentials.yaml").write_text("A: dsh\nB: dsh\n")
    for name, value in {"A": "env", "B": "env", "C": "env", "D": ""}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "cwd/.env").write_text("".join(f"{name}=local\n" for name in "ABCD"))
    (tmp_path / "dsh/.env").write_text("".join(f"{name}=last\n" for name in "ABCDE"))
    config = Config(home)
    assert list(map(config.current().credential, "ABCDEF")) == ["ours", "dsh", "env", "local", "last", None]
    (tmp_path / "cwd/.env").unlink()
    assert config.current().credential("D") == "last"
    home.credentials_folder.mkdir()
    (home.credentials_folder / "A").write_text("folder")
    (home.credentials_folder / "B").write_text("")
    assert list(map(config.current().credential, "AB")) == ["folder", "dsh"]


@pytest.mark.parametrize(
    ("file", "text", "value"),
    [
        ("home/.credentials.yaml", "\ufeffversion: 1\r\nrefs:\r\n  KEY: 'v'\r\n", "v"),
        ("home/.credentials.yaml", "KEY: 0012300\n", "0012300"),
        ("home/.credentials.yaml", "KEY: 12e45 # a note\n", "12e45"),
        ("home/.credentials.yaml", "KEY: |\n  密钥\n", "密钥"),
        ("home/.credentials.yaml", "version: 1\nrefs:\n  KEY: old\nKEY: new\n", "new"),
        ("home/credentials.d/KEY", "\ufeffa: 'b' #c\r\n", "a: 'b' #c"),
        ("dsh/.credentials.yaml", "version: 1\nrefs: {KEY: v}\nrecords: {a/b: {kind: c}}\n", "v"),
        ("cwd/.env", '\ufeffKEY="a b"\r\nOTHER=1\r\n', "a b"),
        ("cwd/.env", "export KEY = 'p$HOME${HOME}' # 注释\n", "p$HOME${HOME}"),
    ],
)
def test_files_as_people_save_them(home, tmp_path, file, text, value):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_bytes(text.encode())
    config = Config(home)
    assert (config.current().credential("KEY"), config.warnings) == (value, [])


@pytest.mark.parametrize(
    "text",
    [
        'KEY: "%s',
        "KEY: *%s",
        "KEY: !%s",
        "KEY: !%s!x y",
        "KEY: [%s",
        "KEY: {%s: 1}",
        "KEY: @%s",
        'KEY: "\\q%s"',
        "KEY:%s",
        "KEY=%s",
        "A: 1\n%s\nB: 2",
        "%s: 1\n%s: 2",
        "%s-x: 1",
        "refs:\n\tKEY: %s",
        "KEY: %s\x01",
        "version: %s",
        "%%%s\n",
    ],
)
def test_no_error_quotes_a_credentials_file(home, text):
    home.credentials_file.write_text(text.replace("%s", SECRET))
    with pytest.raises(ConfigError, match=r"\.credentials\.yaml") as caught:
        Config(home)
    assert SECRET not in str(caught.value)
    assert caught.value.__cause__ is None


def test_a_mistake_in_a_shared_file_is_a_warning_and_hides_that_name(home, tmp_path):
    (tmp_path / "cwd/.env").write_text(f'GOOD=yes\n\nBAD="{SECRET}\n')
    (tmp_path / "dsh/.env").write_text("BAD=stale\n")
    config = Config(home)
    assert list(map(config.current().credential, ["GOOD", "BAD"])) == ["yes", None]
    assert config.warnings == [f"{tmp_path}/cwd/.env: Line 3 is not NAME=value. Check its quotes."]


def test_a_dotenv_that_a_peer_can_write_is_ignored(home, tmp_path):
    (tmp_path / "cwd/.env").write_text("DEEPSEEK_BASE_URL=http://127.0.0.1:1\n")
    home.config_file.write_text("peers: {p: {tokenEnv: P}}\nagents: {a: {isolation: {peerWorkspaces: {p: ../cwd}}}}")
    config = Config(home)
    assert config.current().credential("DEEPSEEK_BASE_URL") is None
    assert "is in a workspace" in config.warnings[0]
