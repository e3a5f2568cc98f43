"""The view that finds workflow runs."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from sqlite_utils import Database

from harness.events import workflow as wf
from harness.events.fact import Record, Stream
from harness.events.views import View, delete_owned, one_by_one
from harness.shapes.workflows import WorkflowStatus


def _apply(db: Connection, record: Record) -> None:
    event, stream = record.event, record.stream
    if isinstance(event, wf.Started):
        db.execute(
            "insert into workflows values (?1, ?2, ?3, ?4, ?5, 'running', ?6, ?6, ?7, ?7)"
            " on conflict do update set status = 'running', updated = ?6, attempt = ?7, changed = ?7",
            (record.stream_id, stream.name, stream.tenant, event.workflow, event.dialect, record.time, record.seq),
        )
    else:
        status = "completed" if not isinstance(event, wf.Failed) else "cancelled" if event.cancelled else "failed"
        db.execute(
            "update workflows set status = ?, updated = ?, changed = ? where stream = ?",
            (status, record.time, record.seq, record.stream_id),
        )


WORKFLOWS = View(
    name="workflows",
    version=1,
    schema="""
        create table workflows (
            stream integer primary key,
            id text not null,
            tenant text not null,
            name text not null,
            dialect text not null,
            status text not null,
            created integer not null,
            updated integer not null,
            -- The seqs of the latest attempt's first event, and of the one that set the status.
            attempt integer not null,
            changed integer not null
        );
        create index workflows_by_id on workflows (id);
        create index workflows_by_tenant on workflows (tenant);
        create index workflows_by_status on workflows (status, tenant);
    """,
    inputs=frozenset([wf.Started, wf.Completed, wf.Failed]),
    apply=one_by_one(_apply),
    erase=lambda db, tombstones: delete_owned(db, "delete from workflows where stream", tombstones),
)


class WorkflowRow(NamedTuple):
    number: int
    id: str
    tenant: str
    name: str
    dialect: wf.Dialect
    status: WorkflowStatus
    created: int
    updated: int
    attempt: int
    changed: int

    @property
    def stream(self) -> Stream:
        return wf.workflow_stream(self.tenant, self.id)


def find_workflow(db: Database, workflow_id: str) -> WorkflowRow | None:
    row = db.conn.execute("select * from workflows where id = ?", [workflow_id]).fetchone()
    return WorkflowRow._make(row) if row else None


def list_workflows(
    db: Database,
    tenant: str | None = None,
    *,
    dialects: Sequence[wf.Dialect] = (),
    name: str = "",
    status: str = "",
    ended_before: int = 0,
    before: int = 0,
    limit: int = -1,
) -> list[WorkflowRow]:
    """The newest first."""
    filters: dict[str, Any] = {
        "tenant = ?": tenant,
        "instr(?, dialect)": " ".join(dialects),
        "name = ?": name,
        "status = ?": status,
        "status != 'running' and updated < ?": ended_before,
        "stream < ?": before,
    }
    given = {test: value for test, value in filters.items() if value}
    query = f"select * from workflows where {' and '.join(given) or 1} order by stream desc limit ?"
    return list(map(WorkflowRow._make, db.execute(query, [*given.values(), limit])))
