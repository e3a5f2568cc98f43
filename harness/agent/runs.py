"""Reading runs, as far as the caller may."""

from collections.abc import Callable
from typing import NamedTuple

from harness.auth import Caller
from harness.errors import HarnessError, invalid
from harness.events.fact import Fact, Stream
from harness.events.inbox import inbox_of
from harness.events.log import Log
from harness.events.run import DELTAS, RunStarted
from harness.events.spec import Spec
from harness.events.tail import Tail, Topic
from harness.projections.checkpoints import find_checkpoints
from harness.projections.inbox import Inbox, fold_inbox
from harness.projections.run_info import describe_run, list_runs
from harness.projections.run_state import Run, evolve, fold_run
from harness.projections.runs import UNFINISHED, Found, find_run
from harness.projections.summary import summarize
from harness.projections.transcript import Transcript, transcript_of
from harness.shapes.runs import RunInfo, RunSummary


class Snapshot(NamedTuple):
    """A run as it will be once it has carried out the edits in its inbox."""

    found: Found
    run: Run
    inbox: Inbox
    events: list[Fact]


class Runs:
    def __init__(self, log: Log) -> None:
        self._log = log

    def find(self, caller: Caller, run_id: str) -> Found:
        found = find_run(self._log.db, run_id)
        if found is None or not caller.owns(found.stream.tenant):
            raise HarnessError("not_found", f'run "{run_id}" not found')
        return found

    def spec_of(self, run: Stream) -> Spec:
        started = self._log.read.first(run)
        assert isinstance(started, RunStarted)
        return started.spec

    def describe(self, caller: Caller, run_id: str) -> RunInfo:
        return describe_run(self._log.db, self.find(caller, run_id))

    def page(
        self, caller: Caller, *, tenant_id: str, conversation_id: str, status: str, cursor: str, limit: int
    ) -> tuple[list[RunInfo], str]:
        """The newest runs after the cursor, and the cursor of the next page if there is one."""
        before = find_run(self._log.db, cursor) if cursor else None
        if cursor and not (before and caller.owns(before.stream.tenant)):
            raise invalid("cursor is not the next_cursor of an earlier page")
        tenant = caller.acting_for(tenant_id)
        runs, more = list_runs(
            self._log.db, tenant=tenant, conversation=conversation_id, status=status, before=before, limit=limit
        )
        return runs, runs[-1].id if more else ""

    def summary(self, caller: Caller, run_id: str) -> RunSummary:
        found = self.find(caller, run_id)
        if found.status in UNFINISHED:
            raise HarnessError("run_not_finished", f'run "{run_id}" has not finished')
        return summarize(run_id, self._log.read.events(found.stream, without=DELTAS))

    def snapshot(self, caller: Caller, run_id: str) -> Snapshot:
        found = self.find(caller, run_id)
        inbox = fold_inbox(self._log.read.events(inbox_of(found.stream)))
        events = self._log.read.events(found.stream, without=DELTAS)
        run = fold_run(run_id, events)
        for edit in inbox.edits(run):
            run = evolve(run, edit)
            events.append(edit)
        return Snapshot(found, run, inbox, events)

    def transcript(self, snapshot: Snapshot) -> Transcript:
        return transcript_of(self._log.db, snapshot.found.stream, snapshot.events)

    def follow(self, caller: Caller, run_id: str, last_seen: int | None) -> Tail | None:
        """The events after `last_seen`, or all if there is no such event. None if the last was seen."""
        found = self.find(caller, run_id)
        if last_seen is None or last_seen >= (head := self._log.read.head(found.stream)):
            return self._log.tail(found.stream)
        if last_seen == head - 1 and found.status not in UNFINISHED:
            return None
        return self._log.tail(found.stream, last_seen + 1)

    async def outcome(self, caller: Caller, run_id: str) -> RunInfo:
        """Wait for the run to end."""
        run = self.find(caller, run_id).stream
        await self._wait(run, run, lambda: self.find(caller, run_id).status not in UNFINISHED)
        return self.describe(caller, run_id)

    async def until_it_needs_a_person(self, caller: Caller, run_id: str) -> None:
        """Or has ended. A subagent that waits counts too."""

        def holds() -> bool:
            ended = self.find(caller, run_id).status not in UNFINISHED
            return ended or bool(find_checkpoints(self._log.db, run=run_id, status="pending"))

        run = self.find(caller, run_id).stream
        await self._wait(run, Topic(run.tenant), holds)

    async def _wait(self, run: Stream, followed: Stream | Topic, holds: Callable[[], bool]) -> None:
        if not await self._log.wait_until(followed, holds):
            raise HarnessError("shutting_down", f'the server is stopping; run "{run.name}" goes on at its next start')
