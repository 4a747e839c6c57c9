"""What the parts of the engine share."""

from dataclasses import dataclass

from ..config.live import Config
from ..ports import Checks, Runtimes
from ..store.writer import Store
from .feeds import Feeds
from .files import Files


@dataclass(frozen=True, slots=True)
class Services:
    config: Config
    store: Store
    feeds: Feeds
    files: Files
    runtimes: Runtimes
    checks: Checks
