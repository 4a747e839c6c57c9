"""A private folder on this machine for each runtime's home and sockets. A killed server's are swept later."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dsh_a2a.sandbox.deletion import delete

_PREFIX = "dsh-a2a-runtime-"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def temp_folder() -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix=_PREFIX))
    descriptor = os.open(path, _FOLDER)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        (path / "locked").touch()
        yield path
    finally:
        with suppress(OSError):
            delete(path)
        os.close(descriptor)


def sweep() -> None:
    """Removes this user's folders whose lock has ended with its process."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
        with suppress(OSError):
            descriptor = os.open(marker.parent, _FOLDER)
            try:
                if os.fstat(descriptor).st_uid == os.geteuid():
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    delete(marker.parent)
            finally:
                os.close(descriptor)
