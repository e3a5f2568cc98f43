"""Workflows and their runs, as clients see them."""

from typing import Any, Literal

from msgspec import Struct

WorkflowStatus = Literal["running", "completed", "failed", "cancelled"]


class WorkflowInfo(Struct, frozen=True, omit_defaults=True):
    """Each kind of workflow shows the fields of its own file."""

    name: str
    description: str = ""
    when_to_use: str = ""
    phases: list[dict[str, Any]] | None = None
    args_schema: dict[str, Any] | None = None
    steps: list[dict[str, Any]] | None = None
    roles: list[dict[str, Any]] | None = None
    tags: list[str] | None = None
    parameters: dict[str, Any] | None = None


class WorkflowList(Struct, frozen=True, omit_defaults=True):
    workflows: list[WorkflowInfo]
    problems: list[str] = []


class WorkflowSummary(Struct, frozen=True, omit_defaults=True):
    id: str
    workflow_name: str
    status: Literal[WorkflowStatus, "waiting_for_checkpoint"]
    created_at: str
    updated_at: str


class WorkflowRun(WorkflowSummary, frozen=True):
    result_json: str
    error: str
    checkpoint_id: str = ""


class WorkflowPage(Struct, frozen=True, omit_defaults=True):
    runs: list[WorkflowSummary]
    next_cursor: str = ""


class StepInfo(Struct, omit_defaults=True):
    workflow_run_id: str
    step_id: str
    status: Literal["running", "completed", "failed"]
    started_at: str
    updated_at: str
    run_id: str = ""
    output_json: str = ""
    error: str = ""


class StepsRun(WorkflowRun, frozen=True, kw_only=True):
    current_step_id: str
    current_checkpoint_id: str
    steps: list[StepInfo] | None
