"""What the operator tells an agent, beside its preset's own prompt."""

from pathlib import Path

from dsh_a2a.config.errors import ConfigError

MAX_FILE_BYTES = 256 << 10


def read(path: Path) -> str:
    """Raises `ConfigError`."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES >> 10} KiB. Shorten it, or move some of it to a skill.")
        return content.decode("utf-8-sig")
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as that.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
