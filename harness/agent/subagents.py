"""Subagents as clients see them. `subagent_<uuid>` is another name for `run_<uuid>`."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from harness.agent.children import Parent
from harness.agent.own_workspace import keeps_branch
from harness.agent.runs import Runs
from harness.agent.starting import Extras, Starter
from harness.agent.world import World
from harness.auth import Caller
from harness.errors import HarnessError, ToolError, invalid
from harness.events.fact import DEFAULT_TENANT
from harness.events.messages import Count
from harness.events.spec import CleanupPolicy, Dollars, Handoff, Intent, Name, Revision
from harness.projections.family import is_needed_above, list_subagents, status_of
from harness.projections.run_info import describe_run
from harness.projections.runs import UNFINISHED, Found, find_run
from harness.shapes.requests import Asked, AskedPermissions, Names, RunRequest, prompt_or_arguments
from harness.shapes.runs import Status
from harness.tools import worktree

Isolation = Literal["inline", "worktree"]


class SubagentRequest(Asked, frozen=True):
    prompt: str = ""
    skill: Name = ""
    skill_args: str = ""
    isolation: Literal["", Isolation] = ""
    cleanup_policy: Literal["", CleanupPolicy] = ""
    base_ref: Revision = ""
    worktree_root: str = ""

    # As for a run.
    tenant_id: str = ""
    model: Name = ""
    provider_name: Name = ""
    allow_fallback: bool = False
    system_prompt: str = ""
    agent_intent: Literal["", Intent] = ""
    max_steps: Count = 0
    max_cost_usd: Dollars = 0.0
    reasoning_effort: Name = ""
    allowed_tools: Names = ()
    denied_tools: Names = ()
    profile: Name = ""
    permissions: AskedPermissions = AskedPermissions()
    parent_context_handoff: Handoff | None = None


class SubagentInfo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    tenant_id: str
    run_id: str
    parent_id: str = ""
    status: Status
    isolation: Isolation
    cleanup_policy: CleanupPolicy
    workspace_cleaned: bool
    workspace_path: str = ""
    branch_name: str = ""
    base_ref: str = ""
    output: str = ""
    error: str = ""
    total_tokens: int = 0
    cost_usd: float = 0.0
    created_at: str
    updated_at: str


def subagent_id(run_id: str) -> str:
    return "subagent_" + run_id.removeprefix("run_")


class Subagents:
    def __init__(self, world: World) -> None:
        self._world = world
        self._log = world.log
        self._runs = Runs(world.log)

    async def start(self, caller: Caller, request: SubagentRequest, idempotency_key: str) -> str:
        if request.worktree_root:
            raise invalid("worktree_root is not supported: the server chooses the folder")
        if request.base_ref and request.isolation != "worktree":
            raise invalid('base_ref needs "isolation": "worktree"')
        parent = self._parent_of(caller, request)
        if parent and status_of(self._log.db, parent.stream.name) in ("failed", "cancelled"):
            raise invalid("the parent has failed or was cancelled, and its subagents end with it")
        if parent and request.permissions != AskedPermissions():
            raise invalid("a subagent with a parent has that run's permissions; leave permissions out")
        fields = {k: v for k, v in msgspec.structs.asdict(request).items() if k in RunRequest.__struct_fields__}
        fields["prompt"] = prompt_or_arguments(request.prompt, request.skill, request.skill_args)
        fields["agent_intent"] = request.agent_intent or "subagent"
        asked = RunRequest(**fields, workspace_type="worktree" if request.isolation == "worktree" else "")
        extras = Extras("", parent, request.cleanup_policy or "preserve", request.base_ref, request.skill)
        try:
            return await Starter(self._world).start(caller, asked, idempotency_key, extras)
        except HarnessError as error:
            raise invalid(str(error)) if error.code == "skill_not_found" else error from None

    def find(self, caller: Caller, either_id: str) -> Found:
        found = find_run(self._log.db, either_id.replace("subagent_", "run_", 1))
        spec = self._runs.spec_of(found.stream) if found and caller.owns(found.stream.tenant) else None
        if found and spec and spec.lineage and not spec.tool_call:
            return found
        raise HarnessError("not_found", f'subagent "{either_id[:100]}" not found')

    def describe(self, found: Found) -> SubagentInfo:
        run, spec = describe_run(self._log.db, found), self._runs.spec_of(found.stream)
        assert spec.lineage
        active = run.status in UNFINISHED
        cleaned = bool(spec.branch) and not active and not keeps_branch(spec, completed=run.status == "completed")
        return SubagentInfo(
            id=subagent_id(run.id),
            tenant_id=run.tenant_id,
            run_id=run.id,
            parent_id=run.parent_id,
            status=run.status,
            isolation="worktree" if spec.branch else "inline",
            cleanup_policy=spec.lineage.cleanup_policy,
            workspace_cleaned=cleaned,
            workspace_path=self._world.places.root_of(run.id, spec) if spec.branch and active else "",
            branch_name="" if cleaned else spec.branch,
            base_ref=(spec.base or "HEAD") if spec.branch else "",
            output=run.output,
            error=run.error or ("it reached the cost limit before it had an answer" if run.out_of_budget else ""),
            total_tokens=run.usage_totals.total_tokens,
            cost_usd=run.cost_totals.cost_usd_total,
            created_at=run.created_at,
            updated_at=run.updated_at,
        )

    def page(self, caller: Caller, tenant: str | None, parent: str, cursor: str, limit: int) -> list[SubagentInfo]:
        before = self.find(caller, cursor).number if cursor else 0
        names = list_subagents(self._log.db, tenant, parent, before, limit)
        return [self.describe(self._runs.find(caller, name)) for name in names]

    async def drop_branch(self, found: Found) -> None:
        if found.status in UNFINISHED or is_needed_above(self._log.db, found.stream.tenant, found.stream.name):
            raise HarnessError("subagent_active", "the subagent, or a run above it, is still active; cancel that first")
        if (spec := self._runs.spec_of(found.stream)).branch:
            with suppress(ToolError, OSError):
                await worktree.drop_branch(self._world.workspace_of(found.stream.name, spec), spec.branch)

    def _parent_of(self, caller: Caller, request: SubagentRequest) -> Parent | None:
        """An id that is not of one of the tenant's runs is only echoed, as it may be another system's."""
        handoff, tenant = request.parent_context_handoff, caller.acting_for(request.tenant_id) or DEFAULT_TENANT
        found = find_run(self._log.db, handoff.parent_run_id) if handoff else None
        return (
            Parent(found.stream, self._runs.spec_of(found.stream)) if found and found.stream.tenant == tenant else None
        )
