"""A tenant's cron jobs are one stream, which keeps their names unique. Each job's executions are another."""

from typing import Literal

from msgspec import Struct

from harness.events.fact import Fact, Stream
from harness.events.spec import Spec

ExecutionType = Literal["shell", "harness"]
Ending = Literal["succeeded", "failed", "timeout", "skipped"]


def jobs_stream(tenant: str) -> Stream:
    return Stream(tenant, "cron", "jobs")


def executions_stream(tenant: str, job_id: str) -> Stream:
    return Stream(tenant, "cron", job_id)


class Job(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    tenant_id: str = ""
    conversation_id: str = ""
    agent_id: str = ""
    name: str
    schedule: str
    timezone: str = ""
    execution_type: ExecutionType
    execution_config: str
    status: Literal["active", "paused"]
    timeout_seconds: int
    tags: str


class Rights(Struct, frozen=True, omit_defaults=True):
    spec: Spec
    by_admin: bool = False
    """They were beyond the tenant's grants. Any others lapse if the operator withdraws a grant."""
    of_run: bool = False
    """All of the spec's limits hold, and not only its permissions."""


class JobSaved(Fact, frozen=True, tag="cron.job_saved"):
    private = ("rights", "next_due")

    job: Job
    rights: Rights | None
    """The most that it may do; None for its tenant's defaults."""
    next_due: int | None
    """Stored, so that no view depends on the time zone database."""


class JobDeleted(Fact, frozen=True, tag="cron.job_deleted"):
    job_id: str


class Fired(Fact, frozen=True, tag="cron.fired"):
    private = ("due", "next_due")

    execution_id: str
    due: int
    next_due: int | None


class ExecutionStarted(Fact, frozen=True, tag="cron.execution_started"):
    """Committed before a command starts, and after a run has."""

    execution_id: str
    run_id: str = ""


class ExecutionEnded(Fact, frozen=True, tag="cron.execution_ended"):
    execution_id: str
    status: Ending
    output: str = ""
    error: str = ""
