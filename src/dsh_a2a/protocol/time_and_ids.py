"""Times and ids. Inside the service a time is whole milliseconds since 1970."""

import os
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

DAY_MS = 86_400_000

_EPOCH = datetime.fromtimestamp(0, UTC)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


@lru_cache(maxsize=16)
def timestamp(ms: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(ms // 1000)) + f".{ms % 1000:03}Z"


def parse_timestamp(text: str) -> int:
    """RFC 3339 as milliseconds, rounded up. Raises ValueError, also where the zone is missing."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError("the timestamp has no time zone")
    return -((_EPOCH - moment) // timedelta(milliseconds=1))


@lru_cache(maxsize=2)
def _id_prefix(ms: int) -> str:
    return f"{ms >> 16:08x}-{ms & 0xFFFF:04x}-7"


def new_id() -> str:
    """A version 7 UUID. Time order keeps index writes together, and 72 random bits make it unguessable."""
    noise = os.urandom(9).hex()
    return f"{_id_prefix(time.time_ns() // 1_000_000)}{noise[:3]}-8{noise[3:6]}-{noise[6:]}"


def days_of_month(day: int) -> range:
    """The days of the month that this one lies in. All are counted from 1970, in UTC."""
    date = time.gmtime(day * DAY_MS // 1000)
    first = day - date.tm_mday + 1
    later = first + 31  # in the next month, whatever this one's length
    return range(first, later - time.gmtime(later * DAY_MS // 1000).tm_mday + 1)
