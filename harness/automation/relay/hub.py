"""The server's side of the workers: their connections, which run goes where, and the calls."""

import asyncio
from contextlib import suppress
from uuid import uuid4

from msgspec.structs import asdict

from harness import clock
from harness.auth import Caller
from harness.automation.relay.link import Connection, Flight, Link
from harness.automation.relay.registry import Registry
from harness.automation.relay.wire import BEATS_TO_STALE, Call, Greeting, Release, Reports, Stop
from harness.errors import HarnessError, ToolError
from harness.events.fact import Fact, Record, Stream
from harness.events.inbox import InboxClosed
from harness.events.log import Log
from harness.events.relay import Worker, WorkerRemoved
from harness.events.run import PromptWarning, WorkspaceProvisioned
from harness.events.spec import Placement, Spec, TrustTier
from harness.projections.run_state import Run
from harness.projections.workers import (
    Identity,
    WorkerRow,
    find_workers,
    placing_in_conversation,
    placing_of,
    unfinished_on,
)
from harness.shapes.automation import WorkerInfo
from harness.tools.tool import Context, Outcome, Tool

TRUST: dict[TrustTier, int] = {"untrusted": 0, "standard": 1, "privileged": 2}
STOP_SECONDS = 3
"""For a call that is cancelled to report its output so far."""


class Hub:
    def __init__(self, log: Log, stale_seconds: float) -> None:
        self.registry = Registry(log, stale_seconds)
        self.beat_seconds = stale_seconds / BEATS_TO_STALE
        self._log = log
        self._began = clock.now()
        self._links: dict[Identity, Link] = {}
        self._link_of_run: dict[str, Link] = {}
        self._arrival = asyncio.Event()
        log.listen(self._on_commit)

    def describe(self, row: WorkerRow) -> WorkerInfo:
        link, status = self._link(row.identity), self.registry.status_of(row)
        return WorkerInfo(
            **asdict(row.worker),
            id=row.identity.id,
            tenant_id=row.identity.tenant,
            status=status,
            load=row.load,
            connected=link.connection is not None and status != "stale",
            active_runs=len(link.runs),
            workspace=row.workspace,
            key_prefix=row.identity.key_prefix,
            last_heartbeat=clock.rfc3339(row.heard),
            created_at=clock.rfc3339(row.created),
            updated_at=clock.rfc3339(row.updated),
        )

    async def connect(self, caller: Caller, tenant: str, worker_id: str, greeting: Greeting) -> tuple[Link, Connection]:
        def check() -> Link:
            link = self._link((row := self._own(caller, tenant, worker_id)).identity)
            if link.instance != greeting.instance and self.describe(row).connected:
                raise HarnessError("conflict", f'another process is connected as worker "{worker_id}"')
            return link

        check().hang_up()
        await self.registry.note_connection(tenant, worker_id, greeting.workspace)
        await self.registry.beat(tenant, worker_id, 0)
        connection = (link := check()).connect(greeting.instance, self.beat_seconds)
        self._arrival.set()
        self._arrival.clear()
        return link, connection

    async def hear(self, caller: Caller, tenant: str, worker_id: str, said: Reports) -> None:
        link = self._link(self._own(caller, tenant, worker_id).identity)
        if link.instance == said.instance:
            for report in said.reports:
                link.hear(report)
            if said.load is not None:
                await self.registry.beat(tenant, worker_id, said.load)

    async def place(self, run: Stream, spec: Spec) -> list[Fact]:
        db, wanted, warnings = self._log.db, spec.placement, []
        assert wanted
        ancestors = (placing_of(db, run.tenant, name) for name in (spec.lineage.ancestors if spec.lineage else ()))
        if not (placed := next(filter(None, ancestors), None)):
            source = getattr(self._log.read.first(run), "forked_from", "")
            earlier = placing_in_conversation(db, run) or placing_of(db, run.tenant, source)
            row = await self._choose(run.tenant, wanted, earlier)
            _, worker_id, key = row.identity
            placed = WorkspaceProvisioned(0, row.worker.location_type, row.workspace, "", worker_id, key)
            if earlier and earlier.worker_id != worker_id:
                message = f'the files of earlier runs are on worker "{earlier.worker_id}", which cannot take this one'
                warnings.append(PromptWarning(0, "worker_changed", message))
        link = self._link_of_run[run.name] = self._link(_identity(run.tenant, placed))
        link.runs.add(run.name)
        return [placed, *warnings]

    async def call(self, tenant: str, run: Run, tool: Tool, arguments: str, window: int, context: Context) -> Outcome:
        assert run.placed
        link = self._link(worker := _identity(tenant, run.placed))
        call = Call(uuid4().hex, run.id, tool.schema.name, arguments, run.spec.permissions, window, run.next_job)
        flight = Flight(call, tool.kind == "reads", context.show)
        try:
            while not flight.result.done():
                if context.stop.done():
                    link.send(Stop(call.id))
                    await asyncio.wait(
                        [flight.result], timeout=STOP_SECONDS if flight.sent_to and link.connection else 0
                    )
                    flight.give_up("the run was cancelled")
                elif (patience := self._patience(worker)) <= 0:
                    link.hang_up()
                    flight.give_up(f'worker "{worker.id}" is gone')
                else:
                    if call.id not in link.flights:
                        link.launch(flight)
                    await asyncio.wait([flight.result, context.stop], timeout=patience, return_when="FIRST_COMPLETED")  # type: ignore[type-var]
        finally:
            link.flights.pop(call.id, None)
        if flight.result.result().started_job:
            context.name_job()
        return flight.outcome

    async def drain(self, seconds: float) -> None:
        """Results come over HTTP, so the server must go on listening until they have."""
        if results := [each.result for link in self._links.values() for each in link.flights.values() if each.sent_to]:
            await asyncio.wait(results, timeout=seconds)
        for link in self._links.values():
            link.hang_up()

    def _own(self, caller: Caller, tenant: str, worker_id: str) -> WorkerRow:
        row = self.registry.find(tenant, worker_id)
        if caller.tenant and caller.key_prefix != row.identity.key_prefix:
            raise HarnessError("forbidden", f'another key registered worker "{worker_id}"; delete it to use this one')
        return row

    def _link(self, worker: Identity) -> Link:
        if worker not in self._links:
            link = self._links[worker] = Link(unfinished_on(self._log.db, worker))
            self._link_of_run |= dict.fromkeys(link.runs, link)
        return self._links[worker]

    def _patience(self, worker: Identity) -> float:
        rows = [row for row in find_workers(self._log.db, worker.tenant, worker.id) if row.identity == worker]
        return self._seconds_left(rows[0]) if rows else 0

    def _seconds_left(self, row: WorkerRow) -> float:
        """Until we give up on it. While the server was down, no worker could be heard."""
        return (max(row.heard, self._began) - clock.now()) / clock.SECOND + self.registry.stale_seconds

    async def _choose(self, tenant: str, wanted: Placement, earlier: WorkspaceProvisioned | None) -> WorkerRow:
        """The one that has the conversation's files, else the least loaded. One that is reconnecting is waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.registry.stale_seconds):
                while able := [row for row in find_workers(self._log.db, tenant) if self._can_take(row, wanted)]:
                    home = [row for row in able if earlier and row.identity == _identity(tenant, earlier)]
                    if ready := [row for row in home or able if self._link(row.identity).connection]:
                        return min(reversed(ready), key=lambda row: len(self._link(row.identity).runs) + row.load)
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._arrival.wait(), self.beat_seconds / 10)
        needs = [wanted.location_type, *(f"{name}={value}" for name, value in wanted.labels.items())]
        raise ToolError(
            f"no connected, online worker of tenant {tenant} matches: {', '.join(filter(None, needs)) or 'any'}, "
            f"trusted as {wanted.trust_tier} or more. Start one with `harness worker`"
        )

    def _can_take(self, row: WorkerRow, wanted: Placement) -> bool:
        return (
            bool(row.workspace) and row.status == "online" and self._seconds_left(row) > 0 and _fits(row.worker, wanted)
        )

    def _on_commit(self, stream: Stream, records: list[Record]) -> None:
        last = records[-1].event
        if isinstance(last, InboxClosed) and (link := self._link_of_run.pop(stream.name, None)):
            link.runs.discard(stream.name)
            link.send(Release(stream.name))
        elif isinstance(last, WorkerRemoved):
            for worker in [each for each in self._links if each[:2] == (stream.tenant, stream.name)]:
                (link := self._links.pop(worker)).hang_up()
                for flight in link.flights.values():
                    flight.give_up(f'worker "{worker.id}" was deleted')


def _identity(tenant: str, placed: WorkspaceProvisioned) -> Identity:
    return Identity(tenant, placed.worker_id, placed.worker_key)


def _fits(worker: Worker, wanted: Placement) -> bool:
    return (
        wanted.location_type in ("", worker.location_type, *worker.supported_workspace_modes)
        and wanted.labels.items() <= worker.labels.items()
        and TRUST[worker.trust_tier] >= TRUST[wanted.trust_tier]
    )
