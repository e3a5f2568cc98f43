"""The tools with which a model hands work to subagents, and takes up skills."""

from itertools import takewhile
from typing import Annotated, Any

from msgspec import Meta

from harness.agent.admission import needs_admin
from harness.agent.calling import RunContext
from harness.agent.commands import Commands
from harness.agent.decide_calls import UNKNOWN_OUTCOME
from harness.agent.skills import instructions, tools_of
from harness.agent.starting import Extras, Starter
from harness.agent.subagents import SubagentInfo, Subagents
from harness.auth import Caller
from harness.catalog.expansion import commands_in
from harness.errors import ToolError
from harness.events import run as ev
from harness.events.messages import Count
from harness.events.spec import Name
from harness.projections.family import count_below, is_run, status_of
from harness.projections.runs import UNFINISHED, find_run
from harness.shapes.requests import Names, RunRequest
from harness.tools.tool import Args, Pending, tool

MAX_DESCENDANTS = 1000
SUMMARY_CHARACTERS = 200


class AgentArgs(Args, frozen=True):
    prompt: str
    model: Name = ""


class TaskArgs(Args, frozen=True):
    task: Annotated[str, Meta(description="All that it needs to know, as it does not see this conversation")]
    profile: Name = "full"
    model: Name = ""
    max_steps: Count = 0
    allowed_tools: Names = ()

    @property
    def request(self) -> RunRequest:
        given = {name: getattr(self, name) for name in ("profile", "model", "max_steps", "allowed_tools")}
        return RunRequest(self.task, **given)


class IdArgs(Args, frozen=True):
    id: str


class MessageArgs(IdArgs, frozen=True):
    message: str


class SkillArgs(Args, frozen=True):
    command: Annotated[str, Meta(pattern=r"\S", description="<name> [arguments], list, or verify <name>")]


@tool("delegates", deferred=True)
async def agent(context: RunContext, args: AgentArgs) -> dict[str, Any]:
    """Give a subagent a prompt, and wait for its answer. Several calls in one step work side by side."""
    return {"output": _answer(await _start(context, RunRequest(args.prompt, model=args.model)))}


@tool("delegates", deferred=True)
async def run_agent(context: RunContext, args: TaskArgs) -> dict[str, Any]:
    """Delegate a task to a subagent with a profile, such as reviewer or researcher, and wait for it."""
    child = _ended(await _start(context, args.request))
    summary = child.output.strip().partition("\n")[0][:SUMMARY_CHARACTERS]
    result = {"run_id": child.run_id, "status": child.status, "profile": args.profile, "output": child.output}
    return result | {"summary": summary} | ({"error": child.error} if child.error else {})


@tool("delegates", deferred=True)
async def start_subagent(context: RunContext, args: TaskArgs) -> dict[str, Any]:
    """Start a subagent on a task in the background."""
    child = await _start(context, args.request)
    return {"subagent_id": child.id, "run_id": child.run_id, "status": child.status}


@tool("reads", deferred=True)
async def get_subagent(context: RunContext, args: IdArgs) -> dict[str, Any]:
    """See a subagent's status, and its output if it has ended."""
    return _state(_own(context, args.id))


@tool("delegates", deferred=True, harmless=True)
async def wait_subagent(context: RunContext, args: IdArgs) -> dict[str, Any]:
    """Wait for a subagent to end."""
    return _state(_ended(_own(context, args.id)))


@tool("acts", deferred=True)
async def cancel_subagent(context: RunContext, args: IdArgs) -> dict[str, Any]:
    """Cancel a subagent."""
    child = _own(context, args.id)
    await Commands(context.live.world).cancel(_caller(context), child.run_id)
    return {"id": child.id, "status": "cancelling" if child.status in UNFINISHED else child.status}


@tool("acts", deferred=True)
async def message_subagent(context: RunContext, args: MessageArgs) -> dict[str, Any]:
    """Send a message to a subagent that is at work. It reads it at its next step."""
    child = _own(context, args.id)
    await Commands(context.live.world).steer(_caller(context), child.run_id, args.message)
    return {"id": child.id, "run_id": child.run_id, "status": "sent"}


@tool("delegates", deferred=True, harmless=True, alone=True)
async def skill(context: RunContext, args: SkillArgs) -> dict[str, Any]:
    """Load a skill's instructions, and then follow them."""
    live, (name, *rest) = context.live, args.command.strip().split(maxsplit=1)
    if context.again and status_of(live.world.log.db, run_id := f"run_{context.child_id}"):
        return _forked(name, _own(context, run_id))
    skills, arguments = await live.world.catalog.skills(live.stream.tenant), "".join(rest)
    if name == "list":
        listed = {each.name: each.front.description for each in skills.by_name.values() if each.for_models}
        return {"skills": listed} | ({"problems": skills.problems} if skills.problems else {})
    if name == "verify":
        return {"skill": skills.get(arguments).name, "valid": True}
    if not (chosen := skills.get(name)).for_models:
        raise ToolError(f'only a user can start the skill "{name}"')
    if context.again and commands_in(chosen):
        raise ToolError(UNKNOWN_OUTCOME.error)
    if chosen.front.context == "fork":
        profiles = await live.world.catalog.profiles(live.stream.tenant)
        request = RunRequest(arguments, profile=chosen.front.agent if chosen.front.agent in profiles.by_name else "")
        return _forked(name, await _start(context, request, name))
    text, allowed = (
        await instructions(live.world, live.stream, live.run.spec, chosen, arguments),
        tools_of(chosen, live.world),
    )
    replaced = [ev.SkillDeactivated(live.run.step, live.run.skill.skill, "replaced")] if live.run.skill else []
    live.record([*replaced, ev.SkillActivated(live.run.step, name, allowed, not allowed, chosen.digest)])
    return {"skill": name, "status": "activated", "allowed_tools": allowed, "instructions": text}


def require_room(context: RunContext) -> None:
    """A model that delegates to others who delegate could start runs without end. A workflow counts for itself."""
    lineage = context.live.run.spec.lineage
    *_, top = context.live.run.id, *takewhile(is_run, reversed(lineage.ancestors if lineage else ()))
    if count_below(context.live.world.log.db, top) >= MAX_DESCENDANTS:
        raise ToolError(f"a run has at most {MAX_DESCENDANTS} subagents, with those that they start")


async def _start(context: RunContext, request: RunRequest, skill: str = "") -> SubagentInfo:
    world, run_id = context.live.world, f"run_{context.child_id}"
    if not status_of(world.log.db, run_id):
        require_room(context)
        await Starter(world).start_child(request, Extras(run_id, context.parent, skill=skill))
    return _own(context, run_id)


def _caller(context: RunContext) -> Caller:
    """The children of its conversation may have rights that it lacks."""
    live = context.live
    admin = needs_admin(live.run.spec, live.world, live.stream.tenant)
    return Caller(live.stream.tenant, ("admin" if admin else "runs:write",))


def _own(context: RunContext, either_id: str) -> SubagentInfo:
    """One that a run of this conversation started."""
    subagents = Subagents(context.live.world)
    child = subagents.describe(subagents.find(_caller(context), either_id))
    parent = find_run(context.live.world.log.db, child.parent_id)
    if not parent or parent.stream.conversation != context.live.stream.conversation:
        raise ToolError(f'subagent "{either_id}" not found')
    return child


def _ended(child: SubagentInfo) -> SubagentInfo:
    if child.status in UNFINISHED:
        raise Pending(child.run_id)
    return child


def _answer(child: SubagentInfo) -> str:
    if _ended(child).status != "completed" or child.error:
        raise ToolError(f"the subagent gave no answer: {child.error or child.status}")
    return child.output


def _forked(name: str, child: SubagentInfo) -> dict[str, Any]:
    return {"skill": name, "status": "completed", "result": _answer(child), "context": "fork"}


def _state(child: SubagentInfo) -> dict[str, Any]:
    return {name: getattr(child, name) for name in ("id", "run_id", "status", "output", "error")}


DELEGATION_TOOLS = (
    *(skill, agent, run_agent, start_subagent),
    *(get_subagent, wait_subagent, cancel_subagent, message_subagent),
)
