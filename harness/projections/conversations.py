"""The view that lists conversations, with counters over all their runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from sqlite3 import Connection
from typing import Any

from sqlite_utils import Database

from harness import clock
from harness.events import run as ev
from harness.events.conversation import Forked, HistoryCompacted
from harness.events.fact import DEFAULT_TENANT, Record
from harness.events.messages import Compaction
from harness.events.views import View, delete_owned
from harness.projections.spend import BILLION, billionths
from harness.projections.transcript import REWRITERS, SPEAKERS, messages_in
from harness.shapes.conversations import ConversationInfo

MAX_TITLE = 80
TITLE_END = re.compile(r"(?<=[.!?])\s|[\r\n]")
UPDATERS = ev.RunStarted, ev.RunEnded, HistoryCompacted
ITS_STREAM = "(select id from streams where name = ?1 and kind = 'conversation' and tenant = ?2)"


def title_of(prompt: str) -> str:
    first = TITLE_END.split(prompt.strip()[: MAX_TITLE + 1], maxsplit=1)[0]
    return first if len(first) <= MAX_TITLE else first[:MAX_TITLE] + "…"


@dataclass(slots=True)
class Growth:
    """What one transaction adds to one conversation."""

    messages: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: int = 0
    updated: int | None = None
    changed: int = 0


def _apply(db: Connection, records: Sequence[Record]) -> None:
    grown: dict[tuple[str, str], Growth] = {}
    for record in records:
        event, key = record.event, (record.stream.conversation, record.stream.tenant)
        growth = grown.get(key) or grown.setdefault(key, Growth())
        growth.messages += len(messages_in(event))
        if isinstance(event, ev.UsageDelta):
            growth.prompt_tokens += event.turn_usage.prompt_tokens
            growth.completion_tokens += event.turn_usage.completion_tokens
            growth.cost += billionths(event.turn_cost_usd)
        elif isinstance(event, ev.RunStarted):
            _create(db, key, event.prompt, event.spec.workspace, record, 0)
        elif isinstance(event, Forked):
            first = next((each.content for each in event.history.messages if each.role == "user"), "")
            _create(db, key, first, event.workspace, record, event.history.epoch)
        elif isinstance(event, (ev.Compacted, HistoryCompacted)):
            _compact(db, key, event.compaction)
        if isinstance(event, UPDATERS):
            growth.updated, growth.changed = record.time, record.position
    rows = [
        (*key, g.messages, g.prompt_tokens, g.completion_tokens, g.cost, g.updated, g.changed)
        for key, g in grown.items()
    ]
    counters = "messages = messages + ?3, prompt = prompt + ?4, completion = completion + ?5, cost = cost + ?6"
    # Setting an indexed column rewrites its indexes, even to the same value.
    update = f"update conversations set {counters} {{}} where stream = {ITS_STREAM}"
    db.executemany(update.format(", updated = ?7, changed = ?8"), [row for row in rows if row[6]])
    db.executemany(update.format(""), [row[:6] for row in rows if not row[6]])


def _create(db: Connection, key: tuple[str, str], prompt: str, workspace: str, record: Record, epoch: int) -> None:
    db.execute(
        f"insert or ignore into conversations values ({ITS_STREAM}, ?1, ?2, ?3, ?4, ?5, ?5, 0, 0, 0, 0, ?6, ?7)",
        (*key, title_of(prompt), workspace, record.time, epoch, record.position),
    )


def _compact(db: Connection, key: tuple[str, str], compaction: Compaction) -> None:
    if compaction.replacement:
        db.execute(
            "update conversations set messages = messages + ?3, epoch = ?4 + 1"
            f" where stream = {ITS_STREAM} and epoch = ?4",
            (*key, len(compaction.replacement) - compaction.cut, compaction.epoch),
        )


CONVERSATIONS = View(
    name="conversations",
    version=2,
    schema="""
        create table conversations (
            stream integer primary key,
            id text not null,
            tenant text not null,
            title text not null,
            workspace text not null,
            created integer not null,
            updated integer not null,
            messages integer not null,
            prompt integer not null,
            completion integer not null,
            cost integer not null,
            epoch integer not null,
            changed integer not null
        );
        create index conversations_by_tenant on conversations (tenant, changed);
        create index conversations_by_change on conversations (changed);
    """,
    inputs=frozenset([*SPEAKERS, *REWRITERS, Forked, ev.UsageDelta]),
    apply=_apply,
    erase=lambda db, tombstones: delete_owned(db, "delete from conversations where stream", tombstones),
)


def _describe(row: Any) -> ConversationInfo:
    created, updated = map(clock.rfc3339, row[5:7])
    return ConversationInfo(row[1], row[2], row[3], row[4], created, updated, row[7], row[8], row[9], row[10] / BILLION)


def find_conversation(db: Database, tenant: str | None, conversation: str) -> ConversationInfo | None:
    """With no tenant, the default one's is preferred."""
    row = db.execute(
        "select c.* from streams join conversations c on stream = streams.id where name = ? and kind = 'conversation'"
        " and c.tenant = coalesce(?, c.tenant) order by c.tenant != ? limit 1",
        (conversation, tenant, DEFAULT_TENANT),
    ).fetchone()
    return _describe(row) if row else None


def list_conversations(
    db: Database, tenant: str | None, *, workspace: str = "", idle_since: int = 0, limit: int, offset: int = 0
) -> list[ConversationInfo]:
    """The latest updated first, but idle ones oldest first. The order is the log's, as a clock can be set back."""
    filters = {"tenant = ?": tenant, "workspace = ?": workspace, "updated < ?": idle_since}
    given = {test: value for test, value in filters.items() if value}
    direction = "asc" if idle_since else "desc"
    query = f"select * from conversations where {' and '.join(given) or 1} order by changed {direction}"
    return list(map(_describe, db.execute(f"{query} limit ? offset ?", [*given.values(), limit, offset])))
