"""Runs as clients see them, put together from the events that the runs view points at."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from msgspec import UNSET
from sqlite_utils import Database

from harness import clock
from harness.events import run as ev
from harness.events.codec import decode
from harness.projections.run_state import UNMETERED, totals
from harness.projections.runs import Found
from harness.shapes.runs import RunInfo, Status

PAGE_CHARACTERS = 8 << 20


class Row(NamedTuple):
    id: str
    tenant: str
    conversation: str
    status: Status
    provider: str | None
    created: int
    updated: int
    first: str
    latest_type: str
    latest: str
    usage: str | None
    worker: str | None


def describe_run(db: Database, found: Found) -> RunInfo:
    (row,) = _rows(db, {"runs.stream = ?": found.number}, limit=1)
    return _describe(row)


def list_runs(
    db: Database, *, tenant: str | None, conversation: str, status: str, before: Found | None, limit: int
) -> tuple[list[RunInfo], bool]:
    """The newest matching runs, and whether more follow. A page of very long runs ends early."""
    # A conversation is the narrowest filter; the plus keeps SQLite from preferring another index.
    plus = "+" if conversation else ""
    filters = {
        "runs.stream in (select id from streams where conversation = ?)": conversation,
        f"{plus}tenant = ?": tenant,
        f"{plus}status = ?": status,
        "runs.stream < ?": before and before.number,
    }
    runs: list[RunInfo] = []
    size = 0
    for row in _rows(db, {test: value for test, value in filters.items() if value}, limit + 1):
        if len(runs) == limit or size > PAGE_CHARACTERS:
            return runs, True
        runs.append(_describe(row))
        size += len(row.first) + len(row.latest)
    return runs, False


def _rows(db: Database, filters: dict[str, Any], limit: int) -> Iterator[Row]:
    chosen = f"select stream from runs where {' and '.join(filters) or 1} order by stream desc limit ?"
    query = f"""
        select id, tenant, conversation, status, provider, first.time, max(latest.time, coalesce(usage.time, 0)),
            first.data, latest.type, latest.data, usage.data, worker
        from runs
        join events first on first.position = started
        join events latest on latest.position = changed
        left join events usage on usage.position = metered
        left join workers_runs on workers_runs.stream = runs.stream
        where runs.stream in ({chosen}) order by runs.stream desc
    """
    with closing(db.execute(query, [*filters.values(), limit])) as rows:
        yield from map(Row._make, rows)


def _describe(row: Row) -> RunInfo:
    started, latest = decode("run.started", row.first), decode(row.latest_type, row.latest)
    meter = decode("usage.delta", row.usage) if row.usage else UNMETERED
    assert isinstance(started, ev.RunStarted) and isinstance(meter, ev.UsageDelta)
    spec = started.spec
    usage_totals, cost_totals = totals(meter)
    return RunInfo(
        id=row.id,
        prompt=started.prompt,
        model=spec.model,
        provider_name=row.provider or spec.provider,
        status=row.status,
        output=getattr(latest, "output", ""),
        parsed_output=getattr(latest, "parsed_output", UNSET),
        truncated=getattr(latest, "truncated", False),
        out_of_budget=getattr(latest, "out_of_budget", False),
        error=getattr(latest, "error", ""),
        checkpoint_id=getattr(latest, "checkpoint_id", ""),
        usage_totals=usage_totals,
        cost_totals=cost_totals,
        permissions=spec.permissions,
        branch=spec.branch,
        worker_id=row.worker or "",
        tenant_id=row.tenant,
        conversation_id=row.conversation,
        agent_id=spec.agent_id,
        parent_id=spec.lineage.parent if spec.lineage else "",
        profile=spec.profile.name if spec.profile else "",
        parent_context_handoff=spec.handoff,
        initiator_api_key_prefix=spec.key_prefix,
        created_at=clock.rfc3339(row.created),
        updated_at=clock.rfc3339(row.updated),
    )
