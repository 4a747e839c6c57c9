"""The errors of this package. A message names the key and the fix, and never holds a credential."""

from pathlib import Path

from dsh_a2a.errors import OperatorError


class ConfigError(OperatorError):
    """A mistake in the config or in a file that it names."""

    def located(self, path: Path) -> "ConfigError":
        """The same problems, one to a line, under the file's name."""
        lines = str(self).split("\n")
        return ConfigError((" " if len(lines) == 1 else "\n  ").join([f"{path}:", *lines]))


class NoSuchName(ConfigError):
    """An edit names an agent, peer or remote that the config does not have."""


class NameTaken(ConfigError):
    """An edit adds an agent, peer or remote that the config already has."""
