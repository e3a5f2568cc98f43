"""Time is whole microseconds since the epoch inside, and RFC 3339 UTC on the wire."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

SECOND = 1_000_000
MILLISECOND = 1_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
EPOCH = datetime.fromtimestamp(0, UTC)


def now() -> int:
    return time.time_ns() // 1000


def to_datetime(moment: int) -> datetime:
    return EPOCH + timedelta(microseconds=moment)


def from_datetime(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def seconds_until(moment: datetime) -> float:
    return max(0.0, (moment - to_datetime(now())).total_seconds())


# The events of one commit share their time, so most calls are repeats.
@lru_cache(maxsize=256)
def rfc3339(moment: int) -> str:
    return to_datetime(moment).isoformat(timespec="microseconds").replace("+00:00", "Z")


class Stopwatch:
    def __init__(self) -> None:
        self._began = time.monotonic()

    def ms(self) -> int:
        return int((time.monotonic() - self._began) * 1000)
