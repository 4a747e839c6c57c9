import io
import os
import subprocess
import sys
import types
from contextlib import redirect_stdout

import pytest
import typer

from dsh_a2a import cli
from dsh_a2a.cli.options import HomeOption
from dsh_a2a.cli.output import terminal_safe
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.errors import OperatorError


def test_help_loads_no_command():
    result = subprocess.run(
        [sys.executable, "-v", "-m", "dsh_a2a", "--help"], capture_output=True, text=True, check=True
    )
    assert "Publish the agents." in result.stdout and "chat" not in result.stdout
    assert "import 'dsh_a2a.cli.output'" in result.stderr
    assert not [
        name
        for name in ("aiohttp", "ruamel", "msgspec", "dsh_a2a.cli.commands.serve")
        if f"import '{name}" in result.stderr
    ]


@pytest.mark.parametrize("grouped", [False, True])
def test_a_config_error_is_one_clean_message(tmp_path, monkeypatch, grouped):
    def command(root: HomeOption = None):
        Config(Home.locate(root))

    home, app = Home.locate(tmp_path), typer.Typer()
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    app.command("list")(command)
    module = types.SimpleNamespace(app=app) if grouped else types.SimpleNamespace(command=command)
    monkeypatch.setitem(sys.modules, "dsh_a2a.cli.commands.status", module)
    monkeypatch.setattr(sys, "argv", ["dsh-a2a", "status", *["list"] * grouped, "--home", str(home.root)])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    home.config_file.write_text("lisen: x\n")
    with pytest.raises(SystemExit) as caught:
        cli.main()
    assert caught.value.code == f"Error: {home.config_file}: lisen: Unknown key. Did you mean listen?"


def test_on_windows_a_command_of_the_server_says_where_it_runs(monkeypatch, capsys):
    monkeypatch.setattr(cli, "sys", types.SimpleNamespace(platform="win32"))
    with pytest.raises(OperatorError, match=r"`dsh-a2a serve` does not run on Windows.* WSL 2.* work here: send"):
        typer.main.get_command(cli.root)(["serve", "--help"])
    typer.main.get_command(cli.root)(["send", "--help"], standalone_mode=False)
    assert "Send a message" in capsys.readouterr().out


def test_on_windows_a_message_goes_as_typed_and_output_is_utf_8(monkeypatch):
    def command(text: str):
        print(text)

    written = io.BytesIO()
    stream = io.TextIOWrapper(written, "cp1252", newline="\r\n", write_through=True)
    monkeypatch.setattr(cli, "sys", types.SimpleNamespace(platform="win32", stdout=stream, stderr=None))
    monkeypatch.setattr(typer.core, "os", types.SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setitem(sys.modules, "dsh_a2a.cli.commands.send", types.SimpleNamespace(command=command))
    monkeypatch.setattr(sys, "argv", ["dsh-a2a", "send", "$PATH 是什么"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with redirect_stdout(stream), pytest.raises(SystemExit):
        cli.main()
    assert written.getvalue() == "$PATH 是什么\n".encode()


def test_text_cannot_drive_a_terminal():
    assert (
        terminal_safe("a\x1b[2J\rb\x9b\u202e\ud800\r\n\t你好 👩‍💻") == "a\\x1b[2J\\rb\\x9b\\u202e\\ud800\n\t你好 👩‍💻"
    )
    assert terminal_safe("a\nb", one_line=True) == "a\\nb"
