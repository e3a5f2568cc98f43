"""The runs that jobs start on this server."""

from collections.abc import Collection

from msgspec.structs import replace

from harness.agent.runs import Runs
from harness.agent.starting import Extras, Starter
from harness.agent.world import World
from harness.auth import ANYONE, Caller
from harness.automation.cron.requests import JobRun
from harness.automation.cron.scheduler import RunState
from harness.errors import invalid
from harness.events.spec import Spec
from harness.projections.run_info import RunInfo


class OwnRuns:
    def __init__(self, world: World) -> None:
        self._starter = Starter(world)
        self._runs = Runs(world.log)

    async def start(self, asked: JobRun, rights: Spec | None) -> str:
        request, caller = asked.request, Caller(asked.tenant_id, ("runs:write",))
        if rights:
            # They were checked when the job was saved.
            caller = Caller(asked.tenant_id, ("admin",), rights.key_prefix)
            request = replace(request, workspace_type=rights.workspace_type)
            if not (request.model or request.profile):
                request = replace(request, model=rights.model, provider_name=request.provider_name or rights.provider)
        return await self._starter.start(caller, request, extras=Extras(f"run_{asked.execution_id}", ceiling=rights))

    async def watch(self, asked: JobRun | None, run_id: str, statuses: Collection[str]) -> RunState:
        return RunState((await self._runs.outcome(ANYONE, run_id, statuses)).status)

    async def start_for_remote(self, caller: Caller, asked: JobRun, idempotency_key: str) -> RunInfo:
        """A scheduler that serves every tenant has the key of an operator, and its runs still get no more."""
        if not (asked.job_id and asked.execution_id):
            raise invalid("job_id and execution_id are required")
        key = f"cron/{asked.job_id}/{asked.execution_id}"
        if asked.correlation_key != key or idempotency_key not in ("", key):
            raise invalid(f'correlation_key and Idempotency-Key must be "{key}"')
        tenant = (caller.as_key_manager() if caller.has("admin") else caller).acting_for(asked.tenant_id)
        caller = Caller(tenant, ("runs:write",), caller.key_prefix)
        return self._runs.describe(caller, await self._starter.start(caller, asked.request, key))
