"""What the suite's shortcuts rely on."""

import re
from pkgutil import resolve_name

import pytest

from tests.support.server import ROOT, Server
from tests.support.timings import QUICK_DISK_WATCH, QUICK_LEFTOVERS, QUICK_SETTLING, SHORT_SESSION_LOCK


@pytest.mark.parametrize(
    ("constant", "value", "words"),
    [
        (*QUICK_SETTLING, 3, r"stood unchanged[^.]* 3 s"),
        (*QUICK_LEFTOVERS, 30, r"no task with any agent for 30 s"),
        (*SHORT_SESSION_LOCK, 13, r"locked[^.]* 13 s"),
        (*QUICK_DISK_WATCH, 0.2, r"free space five times a second"),
        ("dsh_a2a.engine.lease.LEASE_MS", 11_000, r"\b11[ -]s[^.]*lease|lease[^.]* 11 s"),
    ],
)
def test_a_wait_that_tests_shorten_is_as_long_as_the_manual_says(constant, value, words):
    manual = " ".join(word for page in (ROOT / "docs").rglob("*.md") for word in page.read_text().split())
    assert resolve_name(constant) == value and re.search(words, manual)


async def test_a_forked_command_behaves_as_a_new_interpreter_does(tmp_path):
    forked, new = Server(tmp_path, {}), Server(tmp_path, forked=False)
    for status, *arguments in (0, "peer", "list"), (1, "peer", "remove", "无"), (2, "peer", "--typo"):
        outcome = await forked.cli(*arguments)
        assert outcome == await new.cli(*arguments) and outcome[0] == status


def test_the_quick_subset_has_tests_from_every_folder():
    chosen = [ROOT / line.partition("::")[0] for line in (ROOT / "tests/quick.txt").read_text().split()[1:]]
    assert [path for path in chosen if not path.exists()] == []
    folders = {path.parent for path in (ROOT / "tests").glob("*/test_*.py")}
    assert [folder for folder in folders if not any(path.is_relative_to(folder) for path in chosen)] == []
