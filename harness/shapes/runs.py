"""Runs, their events and their checkpoints, as clients see them."""

from datetime import datetime
from typing import Any, Literal

from msgspec import UNSET, Struct

from harness.events import run as ev
from harness.events.inbox import Verdict
from harness.events.messages import CostStatus
from harness.events.spec import Handoff, Permissions

Status = Literal["queued", "running", "waiting_for_approval", "waiting_for_user", "completed", "failed", "cancelled"]


class RunInfo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    prompt: str
    model: str
    provider_name: str = ""
    status: Status
    output: str = ""
    parsed_output: Any = UNSET
    truncated: bool = False
    out_of_budget: bool = False
    error: str = ""
    checkpoint_id: str = ""
    usage_totals: ev.UsageTotals
    cost_totals: ev.CostTotals
    permissions: Permissions
    branch: str = ""
    worker_id: str = ""
    tenant_id: str
    conversation_id: str
    agent_id: str
    parent_id: str = ""
    profile: str = ""
    parent_context_handoff: Handoff | None = None
    initiator_api_key_prefix: str = ""
    created_at: str
    updated_at: str


class RunPage(Struct, frozen=True, omit_defaults=True):
    runs: list[RunInfo]
    next_cursor: str = ""


class CallSummary(Struct, frozen=True):
    tool_name: str
    step: int


class RunSummary(Struct, frozen=True, omit_defaults=True):
    run_id: str
    status: Status
    steps_taken: int
    total_prompt_tokens: int
    total_completion_tokens: int
    total_cost_usd: float
    cost_status: CostStatus
    tool_calls: list[CallSummary]
    cache_hit_rate: float
    error: str = ""


CheckpointStatus = Literal["pending", Verdict]


CheckpointKind = Literal["approval", "user_input", "tool_result", "external_resume"]


class CheckpointInfo(Struct, frozen=True, omit_defaults=True, kw_only=True):
    id: str
    kind: CheckpointKind
    status: CheckpointStatus
    run_id: str
    workflow_run_id: str = ""
    call_id: str
    tool: str = ""
    args: str = ""
    questions: str = ""
    suspend_payload: str = ""
    resume_schema: str = ""
    resume_payload: str = ""
    deadline_at: datetime
    created_at: str
    updated_at: str


class CheckpointPage(Struct, frozen=True, omit_defaults=True):
    checkpoints: list[CheckpointInfo]
    next_cursor: str = ""


class Done(Struct, frozen=True):
    status: str


class Accepted(Struct, frozen=True, omit_defaults=True):
    run_id: str
    status: str
    conversation_id: str = ""
    workflow_name: str = ""


class Fork(Struct, frozen=True):
    mode: Literal["fork"]
    run_id: str
    conversation_id: str
    from_step: int
    original_step_count: int
    original_outcome: str
    messages_restored: int
    files: str


class Event(Struct, frozen=True):
    """One frame of a stream. A workflow's frames hold only the payload; the client adds the id and type."""

    id: str
    type: str
    payload: dict[str, Any]
    run_id: str = ""
    timestamp: str = ""
