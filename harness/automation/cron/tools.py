"""The tools with which a model schedules work. They see only the jobs of their own conversation."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from harness.agent.calling import RunContext
from harness.automation.cron.jobs import OwnJobs
from harness.automation.cron.requests import Grant, Jobs, switch
from harness.automation.cron.rights import by_run
from harness.errors import ToolError
from harness.events.spec import Name
from harness.projections.cron import Whose
from harness.shapes.automation import JobInfo, JobRequest
from harness.tools.tool import Args, Tool, tool

RECENT = 5

Schedule = Annotated[Name, Meta(description="Five cron fields, or such as @daily")]
Timezone = Annotated[Name, Meta(description="An IANA name; UTC if empty")]
Tags = Annotated[str, Meta(max_length=2000)]


class CreateArgs(Args, frozen=True):
    name: Name
    schedule: Schedule
    execution_type: Literal["shell", "harness"]
    command: Annotated[str, Meta(description="For shell")] = ""
    prompt: Annotated[str, Meta(description="For harness: a new run in this conversation gets it")] = ""
    timezone: Timezone = ""
    timeout_seconds: int = 30


class JobArgs(Args, frozen=True):
    id: Name


class HistoryArgs(JobArgs, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0


class ChangeArgs(JobArgs, frozen=True):
    expected_updated_at: Annotated[Name, Meta(min_length=1, description="The job's updated_at")]


class UpdateArgs(ChangeArgs, frozen=True):
    schedule: Schedule | None = None
    timezone: Timezone | None = None
    command: str = ""
    prompt: str = ""
    execution_config: str | None = None
    timeout_seconds: int | None = None
    tags: Tags | None = None


def cron_tools(remote: Jobs | None = None) -> tuple[Tool, ...]:
    def jobs_of(context: RunContext) -> Jobs:
        return remote or OwnJobs(context.live.world.log)

    def grant(context: RunContext) -> Grant:
        return by_run(context.live.world, context.parent.spec, remote=remote is not None)

    @tool("acts", deferred=True)
    async def cron_create(context: RunContext, args: CreateArgs) -> JobInfo:
        """Schedule a recurring cron job: a shell command, or a prompt for yourself."""
        config = _text_of(args)
        asked = JobRequest(
            args.name, args.schedule, args.timezone, args.execution_type, config, None, args.timeout_seconds
        )
        return await jobs_of(context).create(_whose(context), asked, grant(context))

    @tool("reads", deferred=True)
    async def cron_list(context: RunContext, args: Args) -> list[JobInfo]:
        """List the cron jobs that this conversation has scheduled."""
        return await jobs_of(context).all(_whose(context))

    @tool("reads", deferred=True)
    async def cron_get(context: RunContext, args: JobArgs) -> dict[str, Any]:
        """Get a cron job, with its latest executions."""
        jobs, whose = jobs_of(context), _whose(context)
        job = await jobs.get(whose, args.id)
        return {"job": job, "recent_executions": await jobs.executions(whose, job.id, RECENT, 0)}

    @tool("reads", deferred=True)
    async def cron_history(context: RunContext, args: HistoryArgs) -> dict[str, Any]:
        """List a cron job's executions, the newest first."""
        executions = await jobs_of(context).executions(_whose(context), args.id, args.limit, args.offset)
        return {"job_id": args.id, "executions": executions, "count": len(executions)}

    @tool("acts", deferred=True)
    async def cron_update(context: RunContext, args: UpdateArgs) -> JobInfo:
        """Change a cron job's schedule, command or prompt."""
        jobs, whose = jobs_of(context), _whose(context)
        config: str | dict[str, Any] | None = args.execution_config
        if text := _text_of(args):
            if config:
                raise ToolError("give execution_config, or command or prompt, but not both")
            config = msgspec.json.decode((await jobs.get(whose, args.id)).execution_config) | text
        same = {name: getattr(args, name) for name in ("schedule", "timezone", "timeout_seconds", "tags")}
        asked = JobRequest(**same, execution_config=config, expected_updated_at=args.expected_updated_at)
        return await jobs.update(whose, args.id, asked, grant(context))

    @tool("acts", deferred=True)
    async def cron_pause(context: RunContext, args: ChangeArgs) -> JobInfo:
        """Pause a cron job."""
        whose, expected = _whose(context), args.expected_updated_at
        return await switch(jobs_of(context), whose, args.id, "paused", expected, grant(context))

    @tool("acts", deferred=True)
    async def cron_resume(context: RunContext, args: ChangeArgs) -> JobInfo:
        """Resume a paused cron job."""
        whose, expected = _whose(context), args.expected_updated_at
        return await switch(jobs_of(context), whose, args.id, "active", expected, grant(context))

    @tool("acts", deferred=True)
    async def cron_delete(context: RunContext, args: ChangeArgs) -> dict[str, Any]:
        """Delete a cron job."""
        await jobs_of(context).delete(_whose(context), args.id, args.expected_updated_at)
        return {"deleted": True, "id": args.id}

    return cron_create, cron_list, cron_get, cron_history, cron_update, cron_pause, cron_resume, cron_delete


def _whose(context: RunContext) -> Whose:
    return Whose(context.live.stream.tenant, context.live.stream.conversation, context.live.run.spec.agent_id)


def _text_of(args: CreateArgs | UpdateArgs) -> dict[str, Any]:
    return {name: text for name, text in (("command", args.command), ("prompt", args.prompt)) if text}
