"""When a job is due."""

from hashlib import sha256
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from harness import clock
from harness.errors import HarnessError
from harness.events.cron import Job

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def bad_job(message: str) -> HarnessError:
    return HarnessError("validation_error", message)


def five_fields(schedule: str) -> str:
    return NICKNAMES.get(schedule.strip().lower(), schedule)


def next_tick(job: Job, after: int) -> int | None:
    """None if there is none in the next fifty years."""
    if len((expression := five_fields(job.schedule)).split()) != 5:
        raise bad_job(f"schedule is five fields (minute hour day month weekday), or one of {', '.join(NICKNAMES)}")
    try:
        ticks = CronSim(expression, clock.to_datetime(after).astimezone(_zone(job.timezone)))
    except CronSimError as error:
        raise bad_job(f"schedule: {error}") from error
    # In an hour that repeats, the first tick that cronsim gives may be in the first pass, and so past.
    return next((moment for tick in ticks if (moment := int(tick.timestamp()) * clock.SECOND) > after), None)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise bad_job(f'timezone: "{name}" is not an IANA name such as Europe/Paris') from None


class Jitter(NamedTuple):
    least_seconds: int = 0
    most_seconds: int = 0

    def delay(self, job: Job, due: int) -> int:
        """Always the same for a job, and at most half of the time to its next tick."""
        chance = int.from_bytes(sha256(f"{job.id} {job.schedule}".encode()).digest()[:8])
        delay = (self.least_seconds + chance % (self.most_seconds - self.least_seconds + 1)) * clock.SECOND
        following = next_tick(job, due) if delay else None
        return min(delay, (following - due) // 2) if following else delay
