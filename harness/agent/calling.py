"""Running a step's calls."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from uuid import UUID

from msgspec.structs import replace

from harness import clock
from harness.agent.actions import NOT_RUN, Wait, completion
from harness.agent.children import Parent
from harness.agent.decide_calls import new_checkpoint
from harness.agent.live import LiveRun
from harness.agent.output_schema import misfit
from harness.errors import ToolError
from harness.events import run as ev
from harness.events.messages import ToolCall
from harness.tools.builtin import BUILTIN
from harness.tools.output import clipped, fit
from harness.tools.tool import Context, Pending, failure, success


@dataclass(frozen=True)
class RunContext(Context):
    """For the tools that work on the run itself."""

    live: LiveRun
    call_id: str
    again: bool
    """The call delegates, and has been made before."""

    @property
    def parent(self) -> Parent:
        spec, skill = self.live.run.spec, self.live.run.skill
        limited = replace(spec, caps=(*spec.caps, skill.allowed_tools)) if skill and not skill.unrestricted else spec
        return Parent(self.live.stream, limited)

    @property
    def child_id(self) -> UUID:
        """The same each time that the call is made."""
        return UUID(bytes=sha256(f"{self.live.run.id} {self.call_id}".encode()).digest()[:16], version=4)


async def observe(live: LiveRun, calls: Sequence[ToolCall]) -> None:
    live.journal.send()
    if len(calls) == 1:
        live.record([await _call(live, calls[0])])
        return
    async with asyncio.TaskGroup() as group:
        for task in [group.create_task(_call(live, call)) for call in calls]:
            live.record([await task])
            live.journal.send()


async def mutate(live: LiveRun, call: ToolCall) -> None:
    live.record([ev.ToolDispatched(live.run.step, call.id, call.name)])
    await live.journal.commit()
    live.record([completion(live.run, call, NOT_RUN) if live.inbox.cancelled else await _call(live, call)])


async def delegate(live: LiveRun, calls: Sequence[ToolCall]) -> Wait | None:
    fresh = [call for call in calls if not live.run.open_calls[call.id].may_have_run]
    live.record([ev.ToolDispatched(live.run.step, call.id, call.name) for call in fresh])
    await live.journal.commit()
    wait = None
    for call in calls:
        if live.inbox.cancelled:
            return None
        try:
            result = await _call(live, call, again=call not in fresh)
        except Pending as pending:
            wait = wait or Wait(pending.until, pending.name)
        else:
            # Results go in order, and this one can be had again.
            live.record([] if wait else [result])
    return wait


async def ask_caller(live: LiveRun, call: ToolCall) -> None:
    declared = next(tool for tool in live.run.spec.client_tools if tool.name == call.name)
    try:
        arguments = live.toolbox.tools[call.name].parse(call.arguments)
        if problem := await misfit(declared.parameters or {}, arguments):
            raise ToolError(f"invalid arguments for {call.name}: {problem}")
    except ToolError as error:
        live.record([completion(live.run, call, failure(str(error)))])
        return
    checkpoint = new_checkpoint(live.run, call, live.toolbox, clock.now(), "result")
    live.record([ev.ResultRequired(live.run.step, call.id, call.name, *checkpoint, success(arguments).output)])


async def _call(live: LiveRun, call: ToolCall, *, again: bool = False) -> ev.ToolCompleted:
    run, tool = live.run, live.toolbox.tools.get(call.name)
    if tool is None:
        hint = "; find_tool activates the tools of MCP servers" if call.name.startswith("mcp_") else ""
        return completion(run, call, failure(f'unknown tool "{call.name}"{hint}'))
    index = count()

    def show(content: str) -> None:
        live.show([ev.OutputDelta(run.step, call.id, call.name, next(index), content)])

    def name_job() -> str:
        live.record([started := ev.JobStarted(run.step, live.run.next_job)])
        return started.shell_id

    watch = clock.Stopwatch()
    belongings = live.world.belongings[run.id]
    context = RunContext(live.workspace, belongings, live.cancelled, show, name_job, live, call.id, again)
    if not run.placed:
        outcome = fit(await tool.call(context, call.arguments), run.window, live.workspace)
    elif tool in BUILTIN:
        outcome = await live.world.relay.call(live.stream.tenant, run, tool, call.arguments, run.window, context)
    else:
        outcome = clipped(await tool.call(context, call.arguments), run.window)
    return completion(run, call, outcome, watch.ms())
