"""What a job may do: no more than whoever last changed it."""

from msgspec.structs import replace

from harness.agent.admission import admit, make_spec, needs_admin, permissions_for
from harness.agent.live import may_run_unasked
from harness.agent.toolbox import allow_lists
from harness.agent.world import World
from harness.auth import Caller
from harness.automation.cron.requests import Grant, RunConfig, ShellConfig, config_of
from harness.automation.cron.schedule import bad_job
from harness.errors import HarnessError
from harness.events.cron import Job, Rights, jobs_stream
from harness.events.spec import Brief, Spec
from harness.shapes.requests import AskedPermissions, RunRequest


def by_caller(world: World, caller: Caller, permissions: AskedPermissions | None, *, remote: bool) -> Grant:
    async def grant(job: Job, rights: Rights | None) -> Rights | None:
        if remote and permissions:
            raise bad_job("permissions cannot be passed to a remote scheduler")
        if remote and job.execution_type == "shell":
            caller.require("admin")  # We cannot tell whether that scheduler has a sandbox.
        if not (permissions or rights):
            return await _checked(world, job, None, remote)
        spec = rights.spec if rights else usual_spec(world, job)
        if permissions:
            rules = permissions.rules or spec.permission_rules
            spec = replace(spec, permissions=permissions_for(permissions, spec.permissions), permission_rules=rules)
        await admit(spec, world, caller, job.tenant_id)
        rights = Rights(spec, needs_admin(spec, world, job.tenant_id), of_run=bool(rights and rights.of_run))
        return await _checked(world, job, rights, remote)

    return grant


def by_run(world: World, spec: Spec, *, remote: bool) -> Grant:
    # The job outlives the conversation, so it keeps none of that text.
    kept = replace(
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

    async def grant(job: Job, _: Rights | None) -> Rights | None:
        if remote and (job.execution_type == "shell" or _is_held_back(kept, usual_spec(world, job))):
            raise HarnessError("forbidden", "a remote scheduler would give this job more rights than this run has")
        return await _checked(world, job, Rights(kept, needs_admin(kept, world, job.tenant_id), of_run=True), remote)

    return grant


def usual_spec(world: World, job: Job) -> Spec:
    return make_spec(RunRequest(), world, Caller(job.tenant_id, ()), jobs_stream(job.tenant_id))


def acting_with(rights: Rights | None, tenant: str) -> Caller:
    return Caller(
        tenant, ("admin" if rights and rights.by_admin else "runs:write",), rights.spec.key_prefix if rights else ""
    )


def _is_held_back(spec: Spec, usual: Spec) -> bool:
    limits = spec.denied_tools, spec.rules, spec.permission_rules, spec.max_cost_usd, spec.profile, spec.placement
    return any((*limits, allow_lists(spec), spec.workspace_type)) or spec.permissions != usual.permissions


async def _checked(world: World, job: Job, rights: Rights | None, remote: bool) -> Rights | None:
    if job.execution_type == "harness":
        config = config_of(job, RunConfig)
        where = config.workspace_type or config.worker_labels or config.worker_trust_tier
        if remote and (where or config.profile):
            raise bad_job("a remote scheduler may not pass on a profile, a workspace_type or a choice of worker")
        if where and rights and rights.of_run:
            raise bad_job("a job that a run made works where that run did")
        if config.profile:
            (await world.catalog.profiles(job.tenant_id)).get(config.profile, "validation_error")
    elif rights and (rights.spec.workspace_type or rights.spec.placement):
        raise bad_job("a shell job works in the tenant's workspace, and this run does not; make a harness job")
    elif rights and not may_run_unasked(
        world, jobs_stream(job.tenant_id), rights.spec, config_of(job, ShellConfig).command
    ):
        raise bad_job("these rights do not allow that command without approval; make a harness job")
    return rights
