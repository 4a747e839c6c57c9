"""A backup is a gzipped tar file: a manifest, then the home under `home/`, then the store as a SQLite file.

The store has that form whichever database it came from, and comes last, so that a backup which was cut short lacks it.
"""

from dsh_a2a.errors import OperatorError

FORMAT = 1
MANIFEST, HOME, STORE = "backup.json", "home", "store.sqlite3"
CONFIG = "config.yaml"  # in `HOME`, wherever the server reads it from
NOT_DATA = frozenset({"cache", "lost+found", ".edit.lock", "store.lock"})  # in a home


class BackupError(OperatorError):
    pass
