"""The calls that wait for their answer: one whole run, or one summary."""

import asyncio
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness.agent import summaries
from harness.agent.commands import Commands
from harness.agent.compaction import SUMMARIZER
from harness.agent.runs import Runs
from harness.agent.starting import Extras, Starter
from harness.agent.world import World
from harness.auth import Caller
from harness.clock import Stopwatch
from harness.errors import HarnessError
from harness.events.fact import DEFAULT_TENANT
from harness.events.messages import Message, ToolCall
from harness.providers.model import ModelError
from harness.shapes.requests import Asked, Names, RunRequest, prompt_or_arguments

DEFAULT_SECONDS, MAX_SECONDS = 120, 600


class AgentRequest(Asked, frozen=True):
    prompt: str = ""
    allowed_tools: Names = ()
    timeout_seconds: float = 0
    skill: str = ""
    skill_args: str = ""
    profile: str = ""


class AgentAnswer(Struct, frozen=True):
    output: str
    summary: str
    duration_ms: int
    run_id: str


class Said(Struct, frozen=True):
    role: Literal["user", "assistant", "tool", "system"] = "user"
    content: str = ""
    name: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class SummaryRequest(Asked, frozen=True):
    messages: Annotated[tuple[Said, ...], Meta(min_length=1)]
    system: str = ""


async def run_agent(world: World, caller: Caller, request: AgentRequest, idempotency_key: str) -> AgentAnswer:
    watch, runs, commands = Stopwatch(), Runs(world.log), Commands(world)
    prompt = prompt_or_arguments(request.prompt, request.skill, request.skill_args)
    asked = RunRequest(prompt, allowed_tools=request.allowed_tools, profile=request.profile)
    run_id = await Starter(world).start(caller, asked, idempotency_key, Extras(skill=request.skill))
    seconds = min(request.timeout_seconds, MAX_SECONDS) if request.timeout_seconds > 0 else DEFAULT_SECONDS
    try:
        async with asyncio.timeout(seconds):
            run = await runs.outcome(caller, run_id)
    except TimeoutError:
        await commands.cancel(caller, run_id)
        raise TooSlow("timeout", f'run "{run_id}" took over {seconds:g} seconds, and was cancelled') from None
    if run.status != "completed":
        raise HarnessError("execution_error", f'run "{run_id}" {run.status}: {run.error}'.removesuffix(": "))
    return AgentAnswer(run.output, "", watch.ms(), run_id)


class TooSlow(HarnessError):
    """The caller's own time limit ran out, not the server's."""


async def summarize(world: World, caller: Caller, request: SummaryRequest) -> str:
    tenant = caller.tenant or DEFAULT_TENANT
    try:
        route = await world.route(tenant, world.defaults.model, "")
    except ModelError as error:
        raise HarnessError("summarizer_not_configured", str(error)) from error
    messages = [Message(each.role, each.content, each.tool_calls, name=each.name) for each in request.messages]
    try:
        window = (await route.window()).tokens
        return await summaries.for_client(world, tenant, route, window, messages, request.system.strip() or SUMMARIZER)
    except ModelError as error:
        raise HarnessError("summarize_failed", str(error)) from error
