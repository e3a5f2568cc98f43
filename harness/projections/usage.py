"""The view of what ended runs used, by the hour of their end and by model."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Literal

from sqlite_utils import Database

from harness import clock
from harness.events import run as ev
from harness.events.codec import sql_types
from harness.events.conversation import OWNED_STREAMS, erased_conversations
from harness.events.fact import Fact, Record
from harness.events.reader import records_where
from harness.events.views import View
from harness.projections.spend import BILLION, billionths
from harness.shapes.server import Used

Interval = Literal["hour", "day"]
LENGTHS: dict[Interval, int] = {"hour": clock.HOUR, "day": clock.DAY}
ENDINGS: frozenset[type[Fact]] = frozenset([ev.RunCompleted, ev.RunFailed, ev.RunCancelled])

ADD = """
    insert into usage
    select ?1, ?2, coalesce(json_extract(data, '$.spec.primary_model'), json_extract(data, '$.spec.model')),
        ?4, ?4 * ?5, ?4 * ?6, ?4 * ?7
    from events where stream = ?3 and seq = 0
    on conflict do update set runs = runs + ?4, prompt = prompt + excluded.prompt,
        completion = completion + excluded.completion, cost = cost + excluded.cost
"""


def _add(db: Connection, records: Sequence[Record], sign: int = 1) -> None:
    rows = []
    for record in records:
        assert isinstance(record.event, ev.RunEnded)
        used, cost = record.event.usage_totals, billionths(record.event.cost_totals.cost_usd_total)
        hour = record.time - record.time % clock.HOUR
        tokens = used.prompt_tokens_total, used.completion_tokens_total
        rows.append((record.stream.tenant, hour, record.stream_id, sign, *tokens, cost))
    db.executemany(ADD, rows)


def _erase(db: Connection, tombstones: Sequence[Record]) -> None:
    condition = f"stream in ({OWNED_STREAMS}) and type in {sql_types(ENDINGS)}"
    for owner in erased_conversations(tombstones):
        _add(db, records_where(db, condition, owner, 1 << 40), sign=-1)
    db.execute("delete from usage where runs = 0")


USAGE = View(
    name="usage",
    version=1,
    schema="""
        create table usage (
            tenant text, hour integer, model text, runs integer, prompt integer, completion integer, cost integer,
            primary key (tenant, hour, model)
        ) without rowid;
    """,
    inputs=ENDINGS,
    apply=_add,
    erase=_erase,
)


def usage_since(db: Database, tenant: str | None, since: int, interval: Interval) -> list[Used]:
    query = f"""
        select hour - hour % ?1, model, sum(runs), sum(prompt), sum(completion), total(cost) from usage
        where hour >= ?2 - ?2 % ?1 and {"tenant = ?3" if tenant else "?3 is null"} group by 1, 2 order by 1, 2
    """
    rows = db.execute(query, (LENGTHS[interval], since, tenant))
    return [Used(clock.rfc3339(row[0]), row[1], row[2], row[3], row[4], row[5] / BILLION) for row in rows]
