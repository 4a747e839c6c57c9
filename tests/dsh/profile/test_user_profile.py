from pathlib import Path

import pytest

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.dsh.profile import rows
from dsh_a2a.dsh.profile.user_profile import merge, our_rows, patch_file

OURS = our_rows(Home(Path("/h ö: #x"), Path('/c"\\.yaml')), Path("/dsh"), None)
CHANGED = our_rows(Home(Path("/h"), Path("/c.yaml")), Path("/dsh"), Path("/files"))
THEIRS = """\
# Mine.
- id: llm   # odd spacing
  config: {key: !!js "process.env.KEY"}
# About the next row.
- insert:
  - id: preset-x
    config:
      prefix: |
        - not a row
"""


@pytest.mark.parametrize(
    "original",
    [
        "# A new profile.\n[]\n",
        THEIRS,
        THEIRS + "# The end.\n",
        "\ufeff" + THEIRS.replace("\n", "\r\n"),
        "---\n  - id: indented\n    disabled: true\n...\n",
        '# As a program wrote it.\n[{"id": "llm", "disabled": true},\n {insert: [{id: x}]}]\n',
    ],
)
def test_install_is_repeatable_and_uninstall_gives_back_every_byte(tmp_path, original):
    path = tmp_path / "patch.yml"
    path.write_bytes(original.encode())
    for wanted in (OURS, CHANGED):
        assert merge(path, wanted) and not merge(path, wanted)
        entries = rows.parse(path.read_text("utf-8-sig"))
        entries.remove({"insert": wanted})
        assert entries == rows.parse(original.removeprefix("\ufeff"))
    assert merge(path, []) and not merge(path, [])
    assert path.read_bytes() == original.encode()


@pytest.mark.parametrize("original", [None, "", "# Only this", "- id: no-final-newline"])
def test_a_missing_or_bare_file(tmp_path, original):
    path = tmp_path / "profile" / "patch.yml"
    assert not merge(path, []) and not path.parent.exists()
    if original is not None:
        path.parent.mkdir()
        path.write_text(original)
    assert merge(path, OURS) and path.read_text().startswith(original or "")
    assert rows.parse(path.read_text())[-1] == {"insert": OURS}
    assert list(path.parent.iterdir()) == [path]


def test_rows_that_the_user_moved_or_overrode(tmp_path):
    path = tmp_path / "patch.yml"
    path.write_text(
        "- insert:\n    - {id: a2a-mcp, name: old}\n    - id: mine\n    - id: a2a-command\n      name: old\n"
    )
    merge(path, OURS)
    path.write_text(path.read_text() + "- {id: a2a-command, disabled: true}\n")
    merge(path, CHANGED)
    override = {"id": "a2a-command", "disabled": True}
    assert rows.parse(path.read_text()) == [{"insert": [{"id": "mine"}]}, {"insert": CHANGED}, override]


@pytest.mark.parametrize("content", [b"- [unclosed", b"a: mapping", b"- insert: 3", "[]".encode("utf-16")])
def test_a_file_that_is_not_understood_is_left_alone(tmp_path, content):
    path = tmp_path / "patch.yml"
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=r"patch\.yml"):
        merge(path, OURS)
    assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["typo", "../web", ""])
def test_an_unknown_profile_is_not_created(tmp_path, name):
    with pytest.raises(ConfigError, match="no profile"):
        patch_file(tmp_path, name)
