"""The view of cron jobs and their executions."""

from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

import msgspec
from sqlite_utils import Database

from harness import clock
from harness.events import cron
from harness.events.cron import Rights
from harness.events.fact import Record
from harness.events.views import View, one_by_one
from harness.shapes.automation import ExecutionInfo, JobInfo

NO_TIME = "0001-01-01T00:00:00Z"

_saved = msgspec.json.Decoder(cron.JobSaved).decode


def _apply(db: Connection, record: Record) -> None:
    job_id, time = record.stream.name, record.time
    match event := record.event:
        case cron.JobSaved(job):
            names = job.id, job.tenant_id, job.conversation_id, job.agent_id, job.name
            db.execute(
                "insert into cron_jobs values (?1, ?2, ?3, ?4, ?5, ?6, ?1, ?7, ?7, ?8, null) on conflict (id) do update"
                " set conversation = ?4, agent = ?5, name = ?6, saved = ?1, updated = ?7, next_due = ?8",
                (record.position, *names, time, event.next_due),
            )
        case cron.JobDeleted():
            db.execute("delete from cron_jobs where id = ?", [event.job_id])
        case cron.Fired():
            db.execute("update cron_jobs set next_due = ? where id = ?", (event.next_due, job_id))
            row = record.position, event.execution_id, record.stream.tenant, job_id, time
            db.execute("insert into cron_executions values (?, ?, ?, ?, 'queued', '', ?, null)", row)
        case cron.ExecutionStarted():
            changes = event.run_id, time, event.execution_id
            db.execute("update cron_executions set status = 'running', run = ?, started = ? where id = ?", changes)
        case cron.ExecutionEnded():
            ending = event.status, record.position, event.execution_id
            db.execute("update cron_executions set status = ?, ended = ? where id = ?", ending)
            if event.status != "skipped":
                db.execute("update cron_jobs set last_run = ? where id = ?", (time, job_id))


CRON = View(
    name="cron",
    version=1,
    schema="""
        create table cron_jobs (
            -- Like saved, fired and ended, the position of an event.
            number integer primary key,
            id text not null unique,
            tenant text not null,
            conversation text not null,
            agent text not null,
            name text not null,
            saved integer not null,
            created integer not null,
            updated integer not null,
            next_due integer,
            last_run integer
        );
        create index cron_jobs_by_name on cron_jobs (tenant, name);
        create index cron_jobs_by_due on cron_jobs (next_due);
        create table cron_executions (
            fired integer primary key,
            id text not null unique,
            tenant text not null,
            job text not null,
            status text not null,
            run text not null,
            started integer not null,
            ended integer
        );
        create index cron_executions_by_job on cron_executions (job);
        create index cron_executions_unfinished on cron_executions (job) where ended is null;
    """,
    inputs=frozenset([cron.JobSaved, cron.JobDeleted, cron.Fired, cron.ExecutionStarted, cron.ExecutionEnded]),
    apply=one_by_one(_apply),
)


class Whose(NamedTuple):
    """None lets any through."""

    tenant: str | None = None
    conversation: str | None = None
    agent: str | None = None

    def has(self, job: cron.Job) -> bool:
        return all(mine in (None, its) for mine, its in zip(self, whose_is(job), strict=True))


def whose_is(job: cron.Job) -> Whose:
    return Whose(job.tenant_id, job.conversation_id, job.agent_id)


class JobRow(NamedTuple):
    job: cron.Job
    rights: Rights | None
    next_due: int | None
    last_run: int | None
    created: int
    updated: int

    @property
    def info(self) -> JobInfo:
        next_run, last_run, created, updated = map(_time, self[2:])
        return JobInfo(
            **msgspec.structs.asdict(self.job),
            permissions=self.rights.spec.permissions if self.rights else None,
            next_run_at=next_run,
            last_run_at=last_run,
            created_at=created,
            updated_at=updated,
        )


class Unfinished(NamedTuple):
    id: str
    tenant: str
    job_id: str
    status: Literal["queued", "running"]
    run_id: str


def _time(moment: int | None) -> str:
    return NO_TIME if moment is None else clock.rfc3339(moment)


def _jobs(db: Database, filters: dict[str, Any]) -> list[JobRow]:
    given = {test: value for test, value in filters.items() if value is not None}
    query = f"""
        select data, next_due, last_run, created, updated from cron_jobs cross join events on position = saved
        where {" and ".join(given) or 1} order by +number desc
    """
    return [JobRow((s := _saved(row[0])).job, s.rights, *row[1:]) for row in db.execute(query, [*given.values()])]


def find_jobs(db: Database, whose: Whose, *, id: str | None = None, name: str | None = None) -> list[JobRow]:
    """The newest first."""
    owner = {f"{column} = ?": value for column, value in whose._asdict().items()}
    return _jobs(db, owner | {"id = ?": id, "name = ?": name})


def count_jobs(db: Database, tenant: str) -> int:
    return db.table("cron_jobs").count_where("tenant = ?", [tenant])


def due_by(db: Database, moment: int) -> list[tuple[str, int]]:
    return db.execute("select id, next_due from cron_jobs where next_due <= ? order by next_due", [moment]).fetchall()


def unfinished_executions(db: Database, *, job_id: str = "", execution_id: str = "") -> list[Unfinished]:
    test, values = ("id = ?", [execution_id]) if execution_id else ("job = ?", [job_id]) if job_id else ("1", [])
    query = f"select id, tenant, job, status, run from cron_executions where ended is null and {test} order by +fired"
    return list(map(Unfinished._make, db.execute(query, values)))


def list_executions(db: Database, job_id: str, limit: int, offset: int, only: str | None = None) -> list[ExecutionInfo]:
    """The newest first."""
    query = """
        select id, status, run, started, time, json_extract(data, '$.output'), json_extract(data, '$.error')
        from cron_executions left join events on position = ended
        where job = ? and id = coalesce(?, id) order by fired desc limit ? offset ?
    """
    return [
        ExecutionInfo(
            id=name,
            job_id=job_id,
            status=status,
            run_id=run_id,
            output_summary=output or "",
            error=error or "",
            started_at=_time(started),
            finished_at=_time(ended),
            duration_ms=max(0, (ended or 0) - started) // clock.MILLISECOND,
        )
        for name, status, run_id, started, ended, output, error in db.execute(query, (job_id, only, limit, offset))
    ]
