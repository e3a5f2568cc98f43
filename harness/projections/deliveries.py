"""The view of the callbacks that are owed. A row appears in the transaction of its news, so a crash loses none."""

from collections.abc import Sequence
from hashlib import sha256
from sqlite3 import Connection
from typing import NamedTuple

from sqlite_utils import Database

from harness import clock
from harness.events import workflow as wf
from harness.events.callback import CallbackDelivered, CallbackFailed
from harness.events.fact import Fact, Record, Stream
from harness.events.views import View, delete_owned, one_by_one
from harness.projections.checkpoints import KINDS
from harness.projections.family import ANCESTRY
from harness.projections.usage import ENDINGS

NEWS: frozenset[type[Fact]] = frozenset([*ENDINGS, wf.Completed, wf.Failed, *KINDS])


def _apply(db: Connection, record: Record) -> None:
    match event := record.event:
        case CallbackFailed() if event.retry_at:
            changes = clock.from_datetime(event.retry_at), event.message_id
            db.execute("update deliveries set attempts = attempts + 1, due = ? where id = ?", changes)
        case CallbackFailed() | CallbackDelivered():
            db.execute("delete from deliveries where id = ?", [event.message_id])
        case _:
            # A subagent that waits for a person holds up all that is above it.
            owners = ANCESTRY if type(event) in KINDS else "?1"
            query = f"select id, name from streams where name in ({owners}) and kind = 'callback' and tenant = ?2"
            for callback, owner in db.execute(query, (record.stream.name, record.stream.tenant)).fetchall():
                message_id = "msg_" + sha256(f"{owner} {record.stream.name} {record.seq}".encode()).hexdigest()[:32]
                row = message_id, callback, record.stream_id, record.position
                db.execute("insert into deliveries values (?, ?, ?, ?, 0, 0)", row)


def _erase(db: Connection, tombstones: Sequence[Record]) -> None:
    for column in ("callback", "source"):
        delete_owned(db, f"delete from deliveries where {column}", tombstones)


DELIVERIES = View(
    name="deliveries",
    version=1,
    schema="""
        create table deliveries (
            id text primary key,
            -- The streams of the URL and of the news, and the position of the news.
            callback integer not null,
            source integer not null,
            news integer not null,
            attempts integer not null,
            due integer not null
        ) without rowid;
        create index deliveries_by_news on deliveries (news);
    """,
    inputs=NEWS | {CallbackDelivered, CallbackFailed},
    apply=one_by_one(_apply),
    erase=_erase,
)


class Delivery(NamedTuple):
    callback: Stream
    news: int
    attempts: int
    due: int


def owed_since(db: Database, position: int) -> list[str]:
    return [name for (name,) in db.conn.execute("select id from deliveries where news >= ? order by news", [position])]


def find_delivery(db: Database, message_id: str) -> Delivery | None:
    query = """
        select tenant, kind, name, conversation, news, attempts, due
        from deliveries cross join streams on streams.id = callback where deliveries.id = ?
    """
    row = db.conn.execute(query, [message_id]).fetchone()
    return Delivery(Stream._make(row[:4]), *row[4:]) if row else None
