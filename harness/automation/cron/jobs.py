"""The jobs in our own log. Every change reads, decides, and appends at the seq that it read."""

import asyncio
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from harness import clock
from harness.automation.cron.requests import Grant, changed, new_job, the_one
from harness.automation.cron.schedule import next_tick
from harness.errors import HarnessError, invalid
from harness.events import cron
from harness.events.cron import Rights
from harness.events.fact import Fact
from harness.events.log import Conflict, Log
from harness.projections.cron import (
    JobRow,
    Whose,
    count_jobs,
    find_jobs,
    list_executions,
    unfinished_executions,
    whose_is,
)
from harness.projections.run_info import describe_run
from harness.projections.runs import find_run
from harness.shapes.automation import ExecutionInfo, JobInfo, JobRequest

MAX_JOBS = 1000
MAX_TEXT_BYTES = 4096


def capped(text: str) -> str:
    return text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")


class OwnJobs:
    def __init__(self, log: Log) -> None:
        self._log = log

    async def create(self, whose: Whose, asked: JobRequest, grant: Grant) -> JobInfo:
        job = new_job(whose, asked)
        rights = await grant(job, None)
        while True:
            async with self._turn(job):
                if count_jobs(self._log.db, job.tenant_id) >= MAX_JOBS:
                    raise invalid(f"a tenant has at most {MAX_JOBS} cron jobs")
                with suppress(Conflict):
                    return await self._save(job, rights, _first_due(job))

    async def all(self, whose: Whose) -> list[JobInfo]:
        return await self._log.query_aside(lambda db: [row.info for row in find_jobs(db, whose)])

    async def get(self, whose: Whose, name: str) -> JobInfo:
        return self._find(whose, name).info

    async def update(self, whose: Whose, name: str, asked: JobRequest, grant: Grant) -> JobInfo:
        while True:
            row = self._find(whose, name, asked.expected_updated_at)
            job = changed(whose, old := row.job, asked)
            # Anyone who may write can stop a job, whatever it was granted.
            rights = (
                row.rights
                if job == replace(old, status="paused") and not asked.permissions
                else await grant(job, row.rights)
            )
            same_times = (job.schedule, job.timezone, job.status) == (old.schedule, old.timezone, old.status)
            async with self._turn(job):
                if self._find(whose, old.id) == row:
                    with suppress(Conflict):
                        return await self._save(job, rights, row.next_due if same_times else _first_due(job))

    async def delete(self, whose: Whose, name: str, expected_updated_at: str) -> None:
        while True:
            async with self._turn(self._find(whose, name).job):
                job = self._find(whose, name, expected_updated_at).job
                jobs = cron.jobs_stream(job.tenant_id)
                with suppress(Conflict):
                    return await self._log.append({jobs: (self._log.read.head(jobs), [cron.JobDeleted(job.id)])})

    async def run_now(self, whose: Whose, name: str, grant: Grant) -> ExecutionInfo:
        await grant(*self._find(whose, name)[:2])
        while True:
            row = self._find(whose, name)
            with suppress(Conflict):
                execution_id = await fire(self._log, row.job, clock.now(), row.next_due)
                return list_executions(self._log.db, row.job.id, 1, 0, execution_id)[0]

    async def executions(self, whose: Whose, name: str, limit: int, offset: int) -> list[ExecutionInfo]:
        job = self._find(whose, name).job
        return with_their_runs_text(self._log, job, list_executions(self._log.db, job.id, limit, offset))

    def _turn(self, job: cron.Job) -> asyncio.Lock:
        """A tenant's jobs share a stream. Without a queue, each commit would send every other change round again."""
        return self._log.queue_at(cron.jobs_stream(job.tenant_id))

    def _find(self, whose: Whose, name: str, expected_updated_at: str = "") -> JobRow:
        row = the_one(find_jobs(self._log.db, whose, id=name) or find_jobs(self._log.db, whose, name=name), name)
        if expected_updated_at and _moment(expected_updated_at) != clock.to_datetime(row.updated):
            raise HarnessError("conflict", f"the job has changed; its updated_at is {row.info.updated_at}")
        return row

    async def _save(self, job: cron.Job, rights: Rights | None, next_due: int | None) -> JobInfo:
        log, whose = self._log, whose_is(job)
        if any(other.job.id != job.id for other in find_jobs(log.db, whose, name=job.name)):
            raise HarnessError("conflict", f'a cron job is already named "{job.name}"')
        jobs, executions = cron.jobs_stream(job.tenant_id), cron.executions_stream(job.tenant_id, job.id)
        saved = cron.JobSaved(job, rights, next_due)
        # A tick that fires meanwhile moves next_due on, and must not be put back.
        await log.append({jobs: (log.read.head(jobs), [saved]), executions: (log.read.head(executions), [])})
        return self._find(Whose(), job.id).info


def with_their_runs_text(log: Log, job: cron.Job, executions: list[ExecutionInfo]) -> list[ExecutionInfo]:
    """No scheduler keeps a copy, so it is erased with its conversation."""

    def filled(execution: ExecutionInfo) -> ExecutionInfo:
        if not (found := find_run(log.db, execution.run_id)) or found.stream.tenant != job.tenant_id:
            return execution
        run = describe_run(log.db, found)
        return replace(execution, output_summary=capped(run.output), error=capped(run.error) or execution.error)

    return list(map(filled, executions))


async def fire(log: Log, job: cron.Job, due: int, next_due: int | None) -> str:
    """Queue an execution of a job that was just read, or record that it is skipped. Raises `Conflict`."""
    events: list[Fact] = [cron.Fired(execution_id := str(uuid4()), due, next_due)]
    if unfinished_executions(log.db, job_id=job.id):
        events.append(cron.ExecutionEnded(execution_id, "skipped", error="the previous execution had not ended"))
    jobs, executions = cron.jobs_stream(job.tenant_id), cron.executions_stream(job.tenant_id, job.id)
    await log.append({jobs: (log.read.head(jobs), []), executions: (log.read.head(executions), events)})
    return execution_id


def _first_due(job: cron.Job) -> int | None:
    return next_tick(job, clock.now()) if job.status == "active" else None


def _moment(text: str) -> datetime:
    try:
        return msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        raise invalid("expected_updated_at is the job's updated_at, an RFC 3339 time") from None
