"""What the parts of the engine share."""

from dataclasses import dataclass

from dsh_a2a.config.reload import Config
from dsh_a2a.interfaces import Checks
from dsh_a2a.store.writer import Store

from .access import Access
from .disk.quota import DiskQuotas
from .disk.watcher import DiskWatcher
from .executors import Executors
from .files import Files
from .subscribers import Subscribers


@dataclass(frozen=True, slots=True)
class EngineDeps:
    config: Config
    store: Store
    subscribers: Subscribers
    files: Files
    executors: Executors
    checks: Checks
    disk: DiskQuotas
    disk_watcher: DiskWatcher
    access: Access
