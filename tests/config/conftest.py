import os

import pytest

from dsh_a2a.config.home import Home


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home, with an empty DSH home beside it, the working folder at `cwd`, and no credentials set."""
    for name in ("home", "dsh", "cwd"):
        (tmp_path / name).mkdir()
    for name in list(os.environ):
        if name.startswith(("A2A_", "DEEPSEEK_", "PGPASSWORD")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "dsh"))
    monkeypatch.chdir(tmp_path / "cwd")
    return Home.locate(tmp_path / "home")
