"""Who gets a runtime, and when. `decisions` and `sharing` decide from the `state`, and `pool` carries that out."""

from .pool import Pool
from .state import Limits, PooledRuntime, Reservation

__all__ = ["Limits", "Pool", "PooledRuntime", "Reservation"]
