"""The tools with which a model runs workflows and recipes."""

from datetime import timedelta
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from harness import clock
from harness.agent.calling import RunContext
from harness.agent.delegation import require_room
from harness.auth import Caller
from harness.errors import ToolError
from harness.events import workflow as wf
from harness.projections.family import derived_from
from harness.projections.workflows import WorkflowRow, find_workflow
from harness.tools.tool import Args, Pending, Tool, tool
from harness.workflows.service import Cause, Workflows, id_for
from harness.workflows.workflow import Registry

MAX_FEEDBACK = 100


class WorkflowArgs(Args, frozen=True):
    name: Annotated[str, Meta(description="An unknown one gives the list")]
    args: dict[str, Any] | None = None
    wait: bool = True
    timeout_seconds: Annotated[float, Meta(ge=0, le=10**8, description="Stop waiting then; it goes on")] = 0
    resume_run_id: str = ""


class RecipeArgs(Args, frozen=True):
    name: Annotated[str, Meta(description="An unknown one gives the list")]
    args: dict[str, Any] | None = None


def workflow_tools(registry: Registry) -> tuple[Tool, ...]:
    @tool("delegates", deferred=True)
    async def run_workflow(context: RunContext, args: WorkflowArgs) -> dict[str, Any]:
        """Run one of the server's workflows, which are pipelines of agents, or resume one that failed."""
        workflows = Workflows(context.live.world, registry)
        if args.resume_run_id:
            row = await _resumed(context, workflows, args)
        else:
            row = await _started(context, workflows, "script", args.name, args.args)
        until = (
            clock.to_datetime(row.updated) + timedelta(seconds=args.timeout_seconds) if args.timeout_seconds else None
        )
        if row.status == "running" and args.wait and not (until and until <= clock.to_datetime(clock.now())):
            raise Pending(row.id, until)
        events, shown = context.live.world.log.read.events(row.stream), workflows.describe(row)
        told = [each for each in events if isinstance(each, wf.Feedback)][-MAX_FEEDBACK:]
        feedback = [{"kind": each.kind, "message": each.message, "data": each.data} for each in told]
        outcome = {name: getattr(shown, name) for name in ("workflow_name", "status", "result_json", "error")}
        return {"run_id": row.id, **outcome, "feedback": feedback}

    @tool("delegates", deferred=True)
    async def run_recipe(context: RunContext, args: RecipeArgs) -> Any:
        """Run one of the server's recipes, which are fixed series of tool calls."""
        workflows = Workflows(context.live.world, registry)
        if (row := await _started(context, workflows, "recipe", args.name, args.args)).status == "running":
            raise Pending(row.id)
        if (shown := workflows.describe(row)).error:
            raise ToolError(shown.error)
        return msgspec.json.decode(shown.result_json)

    return run_workflow, run_recipe


async def _started(
    context: RunContext, workflows: Workflows, dialect: wf.Dialect, name: str, args: dict[str, Any] | None
) -> WorkflowRow:
    run_id = id_for(dialect, context.child_id)
    if not find_workflow(context.live.world.log.db, run_id):
        require_room(context)
        cause = Cause(context.parent, context.child_id)
        await workflows.start_child(cause, workflows.registry.get(dialect, name), args or {})
    return workflows.find(Caller(context.live.stream.tenant, ()), run_id)


async def _resumed(context: RunContext, workflows: Workflows, args: WorkflowArgs) -> WorkflowRow:
    run, log = context.live.stream, context.live.world.log
    caller, cause = Caller(run.tenant, ()), Cause(context.parent, context.child_id)
    stream = workflows.find(caller, args.resume_run_id).stream
    if stream not in derived_from(log.db, run.tenant, run.conversation):
        raise ToolError("only a workflow that this conversation started can be resumed")
    if not any(getattr(each, "cause", "") == str(cause.call) for each in log.read.events(stream)):
        await workflows.resume(caller, stream.name, args.args, cause)
    return workflows.find(caller, stream.name)
