"""A time limit on part of a script, which every pass over it sees end the same way."""

import asyncio
import inspect
from collections.abc import Awaitable
from datetime import datetime, timedelta
from typing import TypeVar

from harness import clock
from harness.events import workflow as wf
from harness.workflows.calls import cancelled_when, digest_of, turn
from harness.workflows.execution import Execution
from harness.workflows.ledger import BRANCH, NOW, Branch

T = TypeVar("T")

NAME: wf.StepType = "within"


async def within(execution: Execution, seconds: float, work: Awaitable[T]) -> T:
    late = f"it took over {seconds:g} seconds"
    with turn(execution) as (branch, slot):
        entry = execution.recall(slot, digest := digest_of((NAME, seconds)), branch.horizon)
        # Each attempt has a deadline of its own.
        if not entry or entry.began_at < execution.ledger.attempts[-1]:
            until = clock.to_datetime(clock.now()) + timedelta(seconds=seconds)
            if execution.paused or execution.over:
                await execution.refuse()
            execution.emit(wf.StepStarted(NAME, NAME, until=until, slot=slot, digest=digest))
            return await _race(execution, branch, slot, work, until, late)
        if not entry.finished:
            assert isinstance(entry.began, wf.StepStarted) and entry.began.until
            return await _race(execution, branch, slot, work, entry.began.until, late)
        if entry.finished.error:
            branch.horizon = entry.finished_at
            if inspect.iscoroutine(work):
                work.close()
            raise TimeoutError(late)
        # It was in time, however long its calls now take to recall.
        BRANCH.set(fork := branch.fork(slot))
        try:
            return await work
        finally:
            BRANCH.set(branch)
            branch.join([fork])


async def _race(execution: Execution, branch: Branch, slot: str, work: Awaitable[T], until: datetime, late: str) -> T:
    """Record which came first, the deadline or the work's end. Work that raises has ended too."""
    BRANCH.set(fork := branch.fork(slot))
    cancelled = False
    try:
        async with asyncio.timeout(clock.seconds_until(until)) as limit:
            with cancelled_when(limit.expired):
                return await work
    except asyncio.CancelledError:
        cancelled = True
        raise
    finally:
        BRANCH.set(branch)
        if cancelled:
            branch.join([fork])  # What cancelled it decides, so nothing is recorded here.
        elif not limit.expired():
            branch.join([fork])
            execution.emit(wf.StepCompleted(NAME, slot=slot, result="null"))
        else:
            if execution.paused:
                await execution.refuse()  # The work may only have been held back by the stop.
            # The fork is not joined, as a later pass skips the work and must see the same budget.
            branch.horizon = NOW
            execution.emit(wf.StepFailed(NAME, slot=slot, error=late))
            raise TimeoutError(late)
