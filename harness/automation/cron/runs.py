"""The runs that jobs start on this server."""

from msgspec.structs import asdict, replace

from harness.agent.runs import Runs
from harness.agent.starting import Extras, Starter
from harness.agent.world import World
from harness.auth import ANYONE, Caller
from harness.automation.cron.requests import JobRun
from harness.automation.cron.rights import acting_with
from harness.errors import invalid
from harness.events.cron import Rights
from harness.projections.runs import whose_turn
from harness.shapes.requests import AskedPermissions
from harness.shapes.runs import Accepted


class OwnRuns:
    def __init__(self, world: World) -> None:
        self._starter = Starter(world)
        self._log = world.log
        self._runs = Runs(world.log)

    async def start(self, asked: JobRun, rights: Rights | None) -> str:
        request, extras = asked.request, Extras(f"run_{asked.execution_id}")
        if rights and rights.of_run:
            spec, extras = rights.spec, extras._replace(ceiling=rights.spec)
            request = replace(request, workspace_type=spec.workspace_type)
            if not (request.model or request.profile):
                request = replace(request, model=spec.model, provider_name=request.provider_name or spec.provider)
        elif rights:
            granted = AskedPermissions(**asdict(rights.spec.permissions), rules=rights.spec.permission_rules)
            request = replace(request, permissions=granted)
        return await self._starter.start(acting_with(rights, asked.tenant_id), request, extras=extras)

    async def while_at_work(self, run_id: str) -> None:
        run = self._runs.find(ANYONE, run_id).stream
        if whose_turn(self._log.db, run.tenant, run.conversation) == run:
            await self._runs.until_it_needs_a_person(ANYONE, run_id)

    async def ending(self, run_id: str) -> str:
        return (await self._runs.outcome(ANYONE, run_id)).status

    async def start_for_remote(self, caller: Caller, asked: JobRun, idempotency_key: str) -> Accepted:
        if not (asked.job_id and asked.execution_id):
            raise invalid("job_id and execution_id are required")
        key = f"cron/{asked.job_id}/{asked.execution_id}"
        if asked.correlation_key != key or idempotency_key not in ("", key):
            raise invalid(f'correlation_key and Idempotency-Key must be "{key}"')
        creator = Caller(_as_scheduler(caller).acting_for(asked.tenant_id), ("runs:write",), caller.key_prefix)
        return self.status_for_remote(caller, await self._starter.start(creator, asked.request, key))

    def status_for_remote(self, caller: Caller, run_id: str) -> Accepted:
        return Accepted(run_id, self._runs.find(_as_scheduler(caller), run_id).status)


def _as_scheduler(caller: Caller) -> Caller:
    """One that serves every tenant has an operator's key."""
    return caller.as_key_manager() if caller.has("admin") else caller
