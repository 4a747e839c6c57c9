"""What the operator tells an agent, beside its preset's own prompt."""

from pathlib import Path

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.i18n import Phrase

MAX_FILE_BYTES = 256 << 10


def read(path: Path) -> str:
    """Raises `ConfigError`."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(
                Phrase(
                    "instructions.tooLarge",
                    "{path} is over {limit} KiB. Shorten it, or move some of it to a skill.",
                    path=path,
                    limit=MAX_FILE_BYTES >> 10,
                )
            )
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise ConfigError(
            Phrase("instructions.notUtf8", "{path} is not UTF-8 text. Save it as that.", path=path)
        ) from None
    except OSError as error:
        raise ConfigError(
            Phrase("instructions.unreadable", "Cannot read {path}: {cause}.", path=path, cause=error.strerror)
        ) from None
