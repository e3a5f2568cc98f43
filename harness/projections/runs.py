"""The view that finds runs. A row points at the events that describe its run."""

from sqlite3 import Connection
from typing import NamedTuple

from sqlite_utils import Database

from harness.events import run as ev
from harness.events.conversation import OWNED_STREAMS
from harness.events.fact import Fact, Record, Stream
from harness.events.views import View, delete_owned, one_by_one
from harness.shapes.runs import Status

UNFINISHED: tuple[Status, ...] = ("queued", "running", "waiting_for_approval", "waiting_for_user")

OWNED_RUNS = f"{OWNED_STREAMS} and kind = 'run'"

STATUS_AFTER: dict[type[Fact], Status] = {
    ev.RunStarted: "queued",
    ev.ProviderResolved: "running",
    ev.ApprovalRequired: "waiting_for_approval",
    ev.WaitingForUser: "waiting_for_user",
    ev.ResultRequired: "waiting_for_user",
    ev.Resumed: "running",
    ev.ApprovalGranted: "running",
    ev.ApprovalDenied: "running",
    ev.RunCompleted: "completed",
    ev.RunFailed: "failed",
    ev.RunCancelled: "cancelled",
}


def _apply(db: Connection, record: Record) -> None:
    stream, position = record.stream, record.position
    status = STATUS_AFTER.get(type(record.event))
    if estimate := getattr(record.event, "estimated_cost_usd", 0.0):
        db.execute("update runs set estimated = estimated + ? where stream = ?", (estimate, record.stream_id))
    if isinstance(record.event, ev.UsageDelta):
        db.execute("update runs set metered = ? where stream = ?", (position, record.stream_id))
    elif status == "queued":
        db.execute(
            "insert into runs values (?1, ?2, ?3, ?4, ?5, ?6, ?6, null, null, 0)",
            (record.stream_id, stream.name, stream.tenant, stream.conversation, status, position),
        )
    elif isinstance(record.event, ev.ProviderResolved):
        db.execute(
            "update runs set status = ?, changed = ?, provider = ? where stream = ?",
            (status, position, record.event.provider, record.stream_id),
        )
    elif status:
        db.execute("update runs set status = ?, changed = ? where stream = ?", (status, position, record.stream_id))


RUNS = View(
    name="runs",
    version=3,
    schema=f"""
        create table runs (
            stream integer primary key,
            id text not null,
            tenant text not null,
            conversation text not null,
            status text not null,
            -- Positions of the first event, the one that set the status, and the latest usage.
            started integer not null,
            changed integer not null,
            metered integer,
            provider text,
            -- Dollars, for the calls that reported no usage.
            estimated real not null
        );
        create index runs_by_tenant on runs (tenant);
        create index runs_by_status on runs (status, tenant);
        create index runs_unfinished on runs (conversation, tenant) where status in {UNFINISHED};
    """,
    inputs=frozenset([*STATUS_AFTER, ev.UsageDelta, ev.TurnInterrupted]),
    apply=one_by_one(_apply),
    erase=lambda db, tombstones: delete_owned(db, "delete from runs where stream", tombstones),
)


class Found(NamedTuple):
    stream: Stream
    status: Status
    number: int
    """Later runs have higher numbers."""


def find_run(db: Database, run_id: str) -> Found | None:
    row = db.conn.execute(
        "select runs.tenant, runs.conversation, status, stream from streams"
        " join runs on stream = streams.id where name = ? and kind = 'run'",
        (run_id,),
    ).fetchone()
    return Found(ev.run_stream(row[0], run_id, row[1]), row[2], row[3]) if row else None


def count_by_status(db: Database) -> dict[str, int]:
    return dict(db.execute("select status, count(*) from runs group by status").fetchall())


def newest_in(db: Database, tenant: str, conversation: str) -> Found | None:
    row = db.conn.execute(
        f"select name from streams where id = (select max(id) from ({OWNED_RUNS}))", (conversation, tenant)
    ).fetchone()
    return find_run(db, row[0]) if row else None


def unfinished_runs(db: Database) -> list[Stream]:
    """Those that have begun come first, then the queued in order."""
    rows = db.execute(
        f"select tenant, id, conversation from runs where status in {UNFINISHED} order by status = 'queued', +stream"
    )
    return [ev.run_stream(*row) for row in rows]


def unfinished_in(db: Database, tenant: str, conversation: str, limit: int = -1) -> list[Stream]:
    rows = db.conn.execute(
        "select id from runs indexed by runs_unfinished"
        f" where conversation = ? and tenant = ? and status in {UNFINISHED} order by stream limit ?",
        (conversation, tenant, limit),
    )
    return [ev.run_stream(tenant, run_id, conversation) for (run_id,) in rows]


def runs_of(db: Database, tenant: str, conversation: str, *, active_after: int = 0) -> list[tuple[Stream, int]]:
    """The runs that had not ended by that position, in order, each with the position at which it began."""
    rows = db.conn.execute(
        f"select id, started from runs where stream in ({OWNED_RUNS})"
        f" and (changed > ? or status in {UNFINISHED}) order by stream",
        (conversation, tenant, active_after),
    )
    return [(ev.run_stream(tenant, run_id, conversation), started) for run_id, started in rows]


def ended_after(db: Database, position: int) -> list[Stream]:
    query = f"select tenant, id, conversation from runs where changed > ? and +status not in {UNFINISHED}"
    return [ev.run_stream(*row) for row in db.execute(query, [position])]


def whose_turn(db: Database, tenant: str, conversation: str) -> Stream | None:
    """The conversation's one active run: the earliest that has not ended."""
    return next(iter(unfinished_in(db, tenant, conversation, 1)), None)
