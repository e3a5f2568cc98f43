"""What a job may do: no more than whoever last changed it."""

from msgspec.structs import replace

from harness.agent.admission import admit, make_spec
from harness.agent.live import may_run_unasked
from harness.agent.request import AskedPermissions, RunRequest
from harness.agent.toolbox import allow_lists
from harness.agent.world import World
from harness.auth import Caller
from harness.automation.cron.requests import Grant, RunConfig, ShellConfig, config_of
from harness.automation.cron.schedule import bad_job
from harness.errors import HarnessError
from harness.events.cron import Job, jobs_stream
from harness.events.spec import Brief, Spec


def by_caller(world: World, caller: Caller, permissions: AskedPermissions | None, *, remote: bool) -> Grant:
    async def grant(job: Job, rights: Spec | None) -> Spec | None:
        if remote and permissions:
            raise bad_job("permissions cannot be passed to a remote scheduler")
        if remote and job.execution_type == "shell":
            caller.require("admin")  # We cannot tell whether that scheduler has a sandbox.
        if permissions:
            asked = make_spec(RunRequest(permissions=permissions), world, caller, jobs_stream(job.tenant_id))
            rights = replace(asked, model="")
        if rights:
            await admit(rights, world, caller, job.tenant_id)
        return await _checked(world, job, rights)

    return grant


def by_run(world: World, spec: Spec, *, remote: bool) -> Grant:
    # The job outlives the conversation, so it keeps none of that text.
    rights = replace(
        spec,
        model=spec.called_model,
        workspace_type=spec.folder_type,
        brief=Brief(),
        handoff=None,
        lineage=None,
        tool_call=None,
        dynamic_rules=(),
        output_schema=None,
    )

    async def grant(job: Job, _: Spec | None) -> Spec | None:
        if remote and (job.execution_type == "shell" or _is_held_back(world, job, rights)):
            raise HarnessError("forbidden", "a remote scheduler would give this job more rights than this run has")
        return await _checked(world, job, rights)

    return grant


def _is_held_back(world: World, job: Job, spec: Spec) -> bool:
    usual = make_spec(RunRequest(), world, Caller(job.tenant_id, ()), jobs_stream(job.tenant_id))
    limits = spec.denied_tools, spec.rules, spec.permission_rules, spec.max_cost_usd, spec.profile, spec.placement
    return any((*limits, allow_lists(spec), spec.workspace_type)) or spec.permissions != usual.permissions


async def _checked(world: World, job: Job, rights: Spec | None) -> Spec | None:
    if job.execution_type == "harness":
        if profile := config_of(job, RunConfig).profile:
            (await world.catalog.profiles(job.tenant_id)).get(profile, "validation_error")
    elif rights and (rights.workspace_type or rights.placement):
        raise bad_job("a shell job works in the tenant's workspace, and this run does not; make a harness job")
    elif rights and not may_run_unasked(world, jobs_stream(job.tenant_id), rights, config_of(job, ShellConfig).command):
        raise bad_job("these rights do not allow that command without approval; make a harness job")
    return rights
