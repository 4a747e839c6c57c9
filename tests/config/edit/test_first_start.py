import stat
import subprocess
import sys

from dsh_a2a.config.edit.first_start import prepare
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config


def test_processes_that_start_at_once_agree_on_one_token(home):
    home.root.rmdir()
    code = """if True:
        import sys
        from dsh_a2a.config import home
        from dsh_a2a.config.edit import first_start
        print(flush=True), sys.stdin.read()
        print(getattr(first_start.prepare(home.Home.locate(sys.argv[1])), "token", ""))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", code, home.root], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", code, home.root], **pipes) as other,
    ):
        one.stdout.readline(), other.stdout.readline()
        one.stdin.close(), other.stdin.close()
        [token] = (one.stdout.read() + other.stdout.read()).split()
    snapshot = Config(home).current()
    assert snapshot.settings.agents["default"].trusts(snapshot.peer_for_token(token))
    assert snapshot.peer_for_token(token) and snapshot.credential("A2A_ADMIN_TOKEN")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (home.root, home.credentials_file)] == [0o700, 0o600]


def test_an_existing_config_only_gains_an_admin_token(home):
    home.config_file.write_text("# Mine.\n")
    assert prepare(home) is None
    token = Config(home).current().credential("A2A_ADMIN_TOKEN")
    assert prepare(home) is None
    assert token and Config(home).current().credential("A2A_ADMIN_TOKEN") == token
    assert home.config_file.read_text() == "# Mine.\n"


def test_a_complete_setup_writes_nothing(home, tmp_path, monkeypatch):
    monkeypatch.setenv("A2A_ADMIN_TOKEN", "from-the-environment")
    (tmp_path / "own.yaml").touch()
    assert prepare(Home.locate(home.root, tmp_path / "own.yaml")) is None
    assert list(home.root.iterdir()) == []
