"""The view of everything that waits for an answer from outside: approvals, questions, callers' tools and gates."""

from collections.abc import Sequence
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec
from sqlite_utils import Database

from harness import clock
from harness.events import run as ev
from harness.events import workflow as wf
from harness.events.codec import decode
from harness.events.conversation import erased_conversations
from harness.events.fact import Fact, Record, Stream
from harness.events.inbox import CancelRequested, Decided, InboxClosed
from harness.events.views import View, one_by_one
from harness.projections.family import SUBTREE
from harness.shapes.runs import CheckpointInfo, CheckpointKind, CheckpointStatus

Opened = ev.CheckpointOpened | wf.Asked | wf.Suspended

NO_DEADLINE = datetime.min.replace(tzinfo=UTC)

KINDS: dict[type[Fact], CheckpointKind] = {
    ev.ApprovalRequired: "approval",
    ev.WaitingForUser: "user_input",
    ev.ResultRequired: "tool_result",
    wf.Asked: "user_input",
    wf.Suspended: "external_resume",
}


def _apply(db: Connection, record: Record) -> None:
    event, run_id = record.event, record.stream.name
    if isinstance(event, Opened):
        row = record.position, event.checkpoint_id, run_id, record.stream.tenant
        db.execute("insert into checkpoints values (?, ?, ?, ?, 'pending', null)", row)
    elif isinstance(event, Decided):
        changes = event.verdict, record.position, event.checkpoint_id
        db.execute("update checkpoints set status = ?, closed = ? where id = ?", changes)
    else:
        db.execute(
            "update checkpoints set status = 'expired', closed = ? where run = ? and +status = 'pending'",
            (record.position, run_id),
        )


def _erase(db: Connection, tombstones: Sequence[Record]) -> None:
    owned = "select name from streams where conversation = ? and tenant = ? and kind in ('run', 'workflow')"
    db.executemany(f"delete from checkpoints where run in ({owned})", erased_conversations(tombstones))


CHECKPOINTS = View(
    name="checkpoints",
    version=1,
    schema="""
        create table checkpoints (
            -- Like closed, the position of an event.
            opened integer primary key,
            id text not null unique,
            run text not null,
            tenant text not null,
            status text not null,
            closed integer
        );
        create index checkpoints_by_run on checkpoints (run);
        create index checkpoints_by_tenant on checkpoints (tenant);
        create index checkpoints_by_status on checkpoints (status, tenant);
    """,
    inputs=frozenset([*KINDS, Decided, CancelRequested, InboxClosed]),
    apply=one_by_one(_apply),
    erase=_erase,
)


class Checkpoint(NamedTuple):
    run: Stream
    opened: Opened
    number: int
    info: CheckpointInfo


def find_checkpoints(
    db: Database,
    *,
    id: str = "",
    run: str = "",
    tenant: str | None = None,
    status: str = "",
    after: int = 0,
    limit: int = 1,
) -> list[Checkpoint]:
    """The oldest that match. `run` is a run or workflow, and stands for those below it too."""
    # The plus keeps SQLite on the narrower index.
    plus = "+" if run or id else ""
    filters = {"c.id = ?": id, f"run in ({SUBTREE})": run, f"{plus}c.tenant = ?": tenant, f"{plus}status = ?": status}
    given: dict[str, Any] = {test: value for test, value in filters.items() if value} | {"opened > ?": after}
    rows = db.execute(
        f"""
        select c.tenant, kind, run, conversation, opened, status, asked.type, asked.data, asked.time,
            answer.type, answer.data, answer.time
        from checkpoints c
        cross join events asked on asked.position = opened
        cross join streams on streams.id = asked.stream
        left join events answer on answer.position = closed
        where {" and ".join(given)} order by opened limit ?
        """,
        [*given.values(), limit],
    )
    return [_checkpoint(Stream(*row[:4]), row[4], row[5], row[6:9], row[9:]) for row in rows]


def _checkpoint(run: Stream, number: int, status: CheckpointStatus, asked: Any, answer: Any) -> Checkpoint:
    opened = decode(*asked[:2])
    assert isinstance(opened, Opened)
    payload = getattr(decode(*answer[:2]), "payload", None) if answer[0] else None
    info = CheckpointInfo(
        id=opened.checkpoint_id,
        kind=KINDS[type(opened)],
        status=status,
        run_id=run.name,
        workflow_run_id=run.name if run.kind == "workflow" else "",
        call_id=opened.step_id if isinstance(opened, wf.Suspended) else opened.call_id,
        tool=getattr(opened, "tool", ""),
        args=getattr(opened, "arguments", ""),
        questions=_json(getattr(opened, "questions", None)),
        suspend_payload=_json(getattr(opened, "suspend_payload", None)),
        resume_schema=_json(getattr(opened, "resume_schema", None)),
        resume_payload=_json(payload),
        deadline_at=getattr(opened, "deadline_at", NO_DEADLINE),
        created_at=clock.rfc3339(asked[2]),
        updated_at=clock.rfc3339(answer[2] or asked[2]),
    )
    return Checkpoint(run, opened, number, info)


def _json(value: object) -> str:
    return "" if value is None else msgspec.json.encode(value).decode()
