"""The errors of this package. A message names the key and the fix, and never holds a credential."""

from pathlib import Path

from dsh_a2a.errors import OperatorError
from dsh_a2a.i18n import Phrase, joined, lines_of, phrase_of


class ConfigError(OperatorError):
    """A mistake in the config or in a file that it names."""

    def located(self, path: Path) -> "ConfigError":
        """The same problems, one to a line, under the file's name."""
        return ConfigError(in_file(path, phrase_of(self)))


def in_file(path: Path, problems: str) -> str:
    lines = lines_of(problems)
    return joined([Phrase("inFile", "{path}:", path=path), *lines], " " if len(lines) == 1 else "\n  ")


class NoSuchName(ConfigError):
    """An edit names an agent, peer or remote that the config does not have."""


class NameTaken(ConfigError):
    """An edit adds an agent, peer or remote that the config already has."""
