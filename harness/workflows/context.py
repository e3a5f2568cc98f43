"""The `ctx` that a script gets."""

import asyncio
import inspect
import random
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, TypeVar, Unpack, overload

import msgspec

from harness import clock
from harness.errors import HarnessError, WorkflowError
from harness.events import workflow as wf
from harness.events.fact import Fact
from harness.workflows.agents import AgentOptions, AgentResult, ask_agent, ask_person, spend
from harness.workflows.calls import (
    AT_ONCE,
    as_json,
    call,
    cancelled_when,
    clean,
    notice_cancel,
    recorded,
    tell,
    turn,
)
from harness.workflows.deadlines import within
from harness.workflows.execution import Execution
from harness.workflows.functions import UNWINDING, explain, take_step
from harness.workflows.ledger import BRANCH, Branch
from harness.workflows.threads import loop_for, on_loop
from harness.workflows.workflow import Workflow

T = TypeVar("T")
A = TypeVar("A")

MAX_DEPTH = 8
FEEDBACK = {"finding": wf.Finding, "warning": wf.Warned}


class Budget:
    """In tokens. A branch sees what it and the calls before it have spent, so every pass sees the same."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self.total = execution.budget
        """0 for no limit."""

    def spent(self) -> int:
        return BRANCH.get().tokens

    def remaining(self) -> float:
        return max(0, self.total - self.spent()) if self.total else float("inf")

    def spend(self, tokens: int) -> None:
        spend(self._execution, tokens)


class WorkflowContext(Generic[A]):
    def __init__(self, execution: Execution, args: A, depth: int = 0) -> None:
        self.args = args
        self.run_id = execution.stream.name
        self.budget = Budget(execution)
        self.execution = execution
        """For the engine's own scripts."""
        self._depth = depth

    @overload
    async def agent(self, prompt: str, *, schema: type[T], **options: Unpack[AgentOptions]) -> AgentResult[T]: ...

    @overload
    async def agent(self, prompt: str, *, schema: Any = None, **options: Unpack[AgentOptions]) -> AgentResult[Any]: ...

    async def agent(self, prompt: str, *, schema: Any = None, **options: Unpack[AgentOptions]) -> AgentResult[Any]:
        """Run a subagent to its answer. `schema` is a JSON Schema, or a type that msgspec can decode."""
        return await self._on_server(ask_agent(self.execution, prompt, schema, options))

    async def question(self, prompt: str, choices: Sequence[str | Mapping[str, str]] = ()) -> str:
        """Wait for a person to pick one of up to four labels."""
        return await self._on_server(ask_person(self.execution, prompt, choices))

    @overload
    async def step(self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any) -> T: ...

    @overload
    async def step(self, name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...

    async def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, retry: bool = False, **kwargs: Any
    ) -> Any:
        """Call a function once, and record its result. With `retry`, a crash in the middle calls it again."""
        return await take_step(self.execution, clean(name, 200), partial(function, *args, **kwargs), retry)

    async def sleep(self, seconds: float | timedelta) -> None:
        """Until a time that is recorded, so a restart does not begin it again."""
        span = seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)

        def begin() -> list[Fact]:
            return [wf.StepStarted("sleep", "sleep", until=clock.to_datetime(clock.now()) + span)]

        async def work(began: wf.StepStarted, again: bool) -> list[Fact]:
            assert began.until
            while left := clock.seconds_until(began.until):
                await asyncio.sleep(min(left, 60))  # The loop's clock stops while the machine sleeps.
            return [wf.StepCompleted("sleep", result="null")]

        await call(self.execution, ("sleep", span), begin, work)

    async def within(self, seconds: float, work: Awaitable[T]) -> T:
        """Give up on the work after so long, and raise `TimeoutError`. The deadline and the outcome are recorded."""
        return await within(self.execution, seconds, work)

    def now(self) -> datetime:
        return clock.to_datetime(recorded(self.execution, "now", clock.now))

    def random(self) -> float:
        return float(recorded(self.execution, "random", random.random))

    async def parallel(self, calls: Iterable[Awaitable[T] | Callable[[], Awaitable[T]]]) -> list[T | None]:
        """Run each in a branch of its own. The results are in order, with None for each that failed."""

        async def in_branch(branch: Branch, work: Any) -> T | None:
            BRANCH.set(branch)
            try:
                result: T = await (work() if callable(work) else work)
            except UNWINDING:
                raise
            except BaseException as error:
                # A call's failure has an event of its own.
                if not isinstance(error, WorkflowError) or not error.recorded:
                    self.feedback("warning", f"a branch failed: {explain(error, work)}")
                return None
            return result

        calls = list(calls)
        if any(map(asyncio.isfuture, calls)):
            raise WorkflowError(AT_ONCE)
        with turn(self.execution) as (branch, slot):
            forks = [branch.fork(f"{slot}.{index}") for index in range(len(calls))]
            tasks = [asyncio.create_task(in_branch(*each)) for each in zip(forks, calls, strict=True)]
            try:
                # With this, a cancel waits for every branch to unwind.
                await asyncio.gather(*tasks, return_exceptions=True)
            except asyncio.CancelledError:
                # A branch that was cancelled before it began has not awaited its coroutine.
                for each in calls:
                    if inspect.iscoroutine(each) and inspect.getcoroutinestate(each) == inspect.CORO_CREATED:
                        each.close()
                raise
            branch.join(forks)
            return [task.result() for task in tasks]

    async def pipeline(self, items: Iterable[T], *stages: Callable[[Any, T, int], Any]) -> list[Any]:
        """Take each item through the stages on its own. A stage gets the last one's result, the item and its index."""

        async def through(index: int, item: T) -> Any:
            value = None
            for stage in stages:
                if inspect.isawaitable(value := stage(value, item, index)):
                    value = await value
            return value

        return await self.parallel([through(index, item) for index, item in enumerate(items)])

    async def workflow(self, name: str, args: Any = None) -> Any:
        """Run another workflow inside this one, and give its result."""
        if self._depth >= MAX_DEPTH:
            raise WorkflowError(f"workflows nest at most {MAX_DEPTH} deep")
        given = msgspec.json.decode(as_json({} if args is None else args, "args"))
        with turn(self.execution) as (branch, slot):
            fork = branch.fork(f"{slot}:{clean(name, 100)}")
            try:
                return await play(self.execution, "script", name, given, fork, self._depth + 1)
            finally:
                branch.join([fork])

    def phase(self, title: str) -> None:
        BRANCH.get().phase = clean(title)
        tell(self.execution, wf.PhaseStarted(clean(title)))

    def log(self, message: str) -> None:
        tell(self.execution, wf.Logged(clean(message)))

    def feedback(self, kind: str, message: str, data: Any = None) -> None:
        data = msgspec.json.decode(as_json(data, "data"))
        tell(self.execution, FEEDBACK.get(kind, wf.Feedback)(clean(kind or "progress"), clean(message), False, data))

    async def _on_server(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await on_loop(self.execution.loop, work)
        except asyncio.CancelledError:
            notice_cancel(self.execution)
            raise


async def play(execution: Execution, dialect: wf.Dialect, name: str, args: Any, branch: Branch, depth: int = 0) -> Any:
    """Run a script in a branch. Whatever it raises becomes a `WorkflowError`."""

    async def script(workflow: Workflow, context: WorkflowContext[Any]) -> Any:
        branch.phase, outer = name, BRANCH.set(branch)
        try:
            async with asyncio.timeout(workflow.timeout_seconds) as limit:
                with cancelled_when(limit.expired):
                    return await workflow.script(context)
        except (WorkflowError, *UNWINDING):
            raise
        except BaseException as error:
            if limit.expired():
                raise WorkflowError(f"{name} took over {workflow.timeout_seconds:g} seconds") from None
            raise WorkflowError(explain(error, workflow.script)) from error
        finally:
            with suppress(ValueError):  # The collector closes an abandoned script in another context.
                BRANCH.reset(outer)

    try:
        workflow = execution.registry.get(dialect, name)
        parsed = await workflow.parse_args(args)
    except HarnessError as error:
        raise WorkflowError(str(error)) from error
    execution.has_users_code |= workflow.users_code
    loop = loop_for(name) if workflow.users_code else execution.loop
    return await on_loop(loop, script(workflow, WorkflowContext(execution, parsed, depth)))
