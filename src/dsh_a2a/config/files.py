"""Reading and replacing the operator's files. A reader sees the old file or the new one, never a part of either."""

import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh_a2a.i18n import Phrase

from .errors import ConfigError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

BOM = "\ufeff"
_MAX_BYTES = 4 << 20
_LOCK_WAIT_SECONDS = 10


def read(path: Path) -> str | None:
    """The file's text with its line ends and byte-order mark as they are, or None if there is no such file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ConfigError(Phrase("file.notRegular", "{path} is not a regular file.", path=path))
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise ConfigError(
                Phrase(
                    "file.tooLarge",
                    "{path} is larger than {limit} MiB. Check that it is the right file.",
                    path=path,
                    limit=_MAX_BYTES >> 20,
                )
            )
        return content.decode()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError:
        raise ConfigError(Phrase("file.notUtf8", "{path} is not UTF-8 text. Save it as UTF-8.", path=path)) from None
    except OSError as error:
        raise ConfigError(
            Phrase("file.unreadable", "Cannot read {path}: {cause}.", path=path, cause=error.strerror)
        ) from None


def replace(path: Path, text: str, *, private: bool = False) -> None:
    """Writes through a symlink, and keeps the owner and mode. A new or `private` file gets mode 0600."""
    target = Path(os.path.realpath(path))
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(descriptor)
            _inherit(name, target, private)
            os.replace(name, target)
        except BaseException:
            os.unlink(name)
            raise
        if sys.platform != "win32":  # which cannot open a folder
            sync(target.parent)  # or a power cut could undo the rename, and with it a revocation
    except OSError as error:
        raise ConfigError(
            Phrase("file.unwritable", "Cannot write {path}: {cause}.", path=path, cause=error.strerror)
        ) from None


def is_read_only(path: Path) -> bool:
    """Whether `replace` is bound to fail, as it is for a file that is mounted by itself."""
    target = Path(os.path.realpath(path))
    if sys.platform == "win32" or not target.parent.exists():
        return False
    if not os.access(target.parent, os.W_OK):
        return True
    return target.exists() and (os.path.ismount(target) or bool(os.statvfs(target).f_flag & os.ST_RDONLY))


def _inherit(name: str, target: Path, private: bool) -> None:
    with suppress(FileNotFoundError):
        old = target.stat()
        if sys.platform != "win32":
            with suppress(PermissionError):
                os.chown(name, old.st_uid, old.st_gid)
        if not private:
            os.chmod(name, stat.S_IMODE(old.st_mode))


def sync(*paths: Path) -> None:
    """Waits until these files and folders are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates the home if need be, and keeps other editors out, in this process or another. Not re-entrant."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / ".edit.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ConfigError(
            Phrase(
                "file.homeUnwritable",
                "Cannot write to the home {path}: {cause}. Choose another with --home.",
                path=folder,
                cause=error.strerror,
            )
        ) from None
    try:
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise ConfigError(
                    Phrase(
                        "file.locked", "Another process is still editing the config. Try again when it has finished."
                    )
                )
            time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
