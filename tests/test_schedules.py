"""The scheduler on a real log, under an injected clock."""

import asyncio
from contextlib import asynccontextmanager
from datetime import datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import clock
from harness.automation.cron.jobs import OwnJobs
from harness.automation.cron.requests import new_job
from harness.automation.cron.schedule import Jitter, next_tick
from harness.automation.cron.scheduler import Scheduler
from harness.events.log import open_log
from harness.projections.cron import Whose
from harness.projections.views import VIEWS
from harness.shapes.automation import JobRequest

MINUTE = 60 * clock.SECOND
PARIS = ZoneInfo("Europe/Paris")


def at(text):
    return clock.from_datetime(datetime.fromisoformat(text))


def asking(schedule, name="job", **fields):
    return JobRequest(name, schedule, execution_type="harness", execution_config={"prompt": name}, **fields)


def ticks(schedule, since, count):
    job, moment = new_job(Whose(), asking(schedule, timezone="Europe/Paris")), at(since)
    return [
        clock.to_datetime(moment := next_tick(job, moment)).astimezone(PARIS).strftime("%d %H:%M%z")
        for _ in range(count)
    ]


def test_a_daily_job_fires_once_in_a_skipped_or_repeated_hour():
    assert ticks("30 2 * * *", "2027-03-27T12:00Z", 2) == ["28 03:00+0200", "29 02:30+0200"]
    assert ticks("30 2 * * *", "2027-10-30T12:00Z", 2) == ["31 02:30+0200", "01 02:30+0100"]
    assert ticks("30 2 * * *", "2027-10-31T02:10+01:00", 1) == ["01 02:30+0100"]


def test_an_interval_job_keeps_going_through_both_hours():
    assert ticks("*/30 * * * *", "2027-10-31T02:10+02:00", 3) == ["31 02:30+0200", "31 02:00+0100", "31 02:30+0100"]


class Stage:
    """Its runs last until they are let go."""

    def __init__(self, path, jitter=Jitter()):  # noqa: B008
        self.path, self.jitter = path, jitter
        self.now = at("2027-01-01T00:00:30Z")
        self.runs = {}
        self.status = "completed"

    async def start(self, asked, rights):
        self.runs[asked.execution_id] = asked.prompt
        return f"run_{asked.execution_id}"

    async def while_at_work(self, run_id):
        while self.status == "running":
            await asyncio.sleep(0.001)

    async def ending(self, run_id):
        while self.status != "completed":
            await asyncio.sleep(0.001)
        return self.status

    @asynccontextmanager
    async def life(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(clock, "now", lambda: self.now)
            async with open_log(self.path, VIEWS) as self.log:
                self.jobs, self.scheduler = (
                    OwnJobs(self.log),
                    Scheduler(SimpleNamespace(log=self.log), self, self.jitter),
                )
                self.scheduler.start()
                try:
                    yield
                finally:
                    await self.scheduler.drain(0)

    async def add(self, *arguments, tenant="default"):
        async def usual_rights(job, rights):
            return None

        return await self.jobs.create(Whose(tenant), asking(*arguments), usual_rights)

    async def pass_time(self, minutes):
        self.now += int(minutes * MINUTE)
        self.scheduler.look()
        position = None
        while position != (position := self.log.position):
            for _ in range(10):
                await asyncio.sleep(0)
                await self.log.settled()

    async def statuses(self, name="job"):
        return [each.status for each in reversed(await self.jobs.executions(Whose(), name, 100, 0))]

    async def let_go(self, name="job"):
        self.status = "completed"
        async with asyncio.timeout(20):
            while {"queued", "running"} & set(await self.statuses(name)):
                await asyncio.sleep(0.001)


def test_overlaps_are_skipped_and_five_run_at_once_for_each_tenant(tmp_path):
    async def story():
        async with (stage := Stage(tmp_path / "log")).life():
            stage.status = "running"
            for number in range(7):
                await stage.add("* * * * *", f"job{number}")
            await stage.add("* * * * *", "theirs", tenant="other")
            await stage.pass_time(0.4)
            assert stage.runs == {}
            await stage.pass_time(0.1)
            assert len(stage.runs) == 6 and "theirs" in stage.runs.values()
            await stage.pass_time(1)
            assert await stage.statuses("job0") == ["running", "skipped"]
            assert await stage.statuses("job6") == ["queued", "skipped"]
            stage.status = "waiting_for_approval"
            async with asyncio.timeout(20):
                while len(stage.runs) < 8:
                    await asyncio.sleep(0.001)
            await stage.let_go("job6")
            assert await stage.statuses("job6") == ["succeeded", "skipped"]

    asyncio.run(story())


def test_jobs_that_are_made_at_once_are_each_written_once(tmp_path):
    async def test():
        async with (stage := Stage(tmp_path / "log")).life():
            appends, append = [], stage.log.append
            stage.log.append = lambda writes: appends.append(writes) or append(writes)
            made = await asyncio.gather(*(stage.add("@daily", str(n % 9)) for n in range(10)), return_exceptions=True)
            assert (len(appends), made[-1].code) == (9, "conflict")

    asyncio.run(test())


def test_jitter_delays_a_tick_by_at_most_half_the_interval(tmp_path):
    async def story():
        async with (stage := Stage(tmp_path / "log", Jitter(100, 300))).life():
            await stage.add("* * * * *")
            await stage.pass_time(0.9)
            assert stage.runs == {}
            await stage.pass_time(0.1)
            assert len(stage.runs) == 1

    asyncio.run(story())


@settings(max_examples=20)
@given(lives=st.lists(st.tuples(st.sampled_from([-3, 0, 0.5, 1, 1, 30]), st.integers(0, 12)), max_size=6))
def test_each_tick_fires_once_wherever_the_scheduler_stops(tmp_path_factory, lives):
    async def story():
        stage, fired = Stage(tmp_path_factory.mktemp("cron") / "log"), 0
        async with stage.life():
            await stage.add("* * * * *")
        latest = stage.now // MINUTE
        for minutes, turns in lives:
            stage.now += int(minutes * MINUTE)
            async with stage.life():
                for _ in range(turns):
                    await asyncio.sleep(0)
            async with stage.life():
                await stage.pass_time(0)
                await stage.let_go()
                fired += stage.now // MINUTE > latest
                latest = max(latest, stage.now // MINUTE)
                assert await stage.statuses() == ["succeeded"] * fired and len(stage.runs) == fired

    asyncio.run(story())
