"""Where a run stands, as a fold of its stream. It reads no clock, database or network."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from harness.events import run as ev
from harness.events.fact import Fact
from harness.events.messages import NO_USAGE, Message, Todo, ToolCall
from harness.events.spec import Spec


class Phase(Enum):
    QUEUED = auto()
    BETWEEN_STEPS = auto()
    READY_TO_ASK = auto()
    ASKING = auto()
    ANSWERED = auto()
    ENDED = auto()


class Stage(Enum):
    REQUESTED = auto()
    WAITING = auto()
    CLEARED = auto()
    DENIED = auto()
    EXPIRED = auto()
    DISPATCHED = auto()


class OpenCall(Struct, frozen=True):
    """A call of the current step that has no result yet."""

    call: ToolCall
    stage: Stage = Stage.REQUESTED
    checkpoint: ev.CheckpointOpened | None = None

    @property
    def may_have_run(self) -> bool:
        return self.stage is Stage.DISPATCHED or isinstance(self.checkpoint, ev.ResultRequired)


SCRATCH_NAME = re.compile(r" is in [^\\]{1,500}?/output-[0-9a-f]{12}\.txt|/output-[0-9a-f]{12}\.txt")
UNMETERED = ev.UsageDelta(0, NO_USAGE, NO_USAGE, 0.0, 0.0, "pending", "", "provider_unreported")


class Run(Struct, frozen=True):
    id: str
    spec: Spec
    phase: Phase = Phase.QUEUED
    step: int = 0
    step_start_ms: int = 0
    handled: frozenset[int] = frozenset()
    """The seqs of the inbox's commands that have been acted on."""

    provisioned: bool = False
    placed: ev.WorkspaceProvisioned | None = None
    """On a worker."""
    snapshot: str = ""
    snapshot_due: bool = False
    agents_md: str = ""
    skills: str = ""
    skill: ev.SkillActivated | None = None
    provider: str = ""
    window: int = 0

    reply: Message = Message("assistant")
    """The model's latest reply."""
    truncated: bool = False
    unfinished_reply: bool = False
    """It has no calls, but is not the answer: it was paused, or did not fit the schema."""
    open_calls: Mapping[str, OpenCall] = {}
    call_ids: frozenset[str] = frozenset()
    last_tools: tuple[str, ...] = ()
    """Those named by the latest reply that called any."""

    activated: frozenset[str] = frozenset()
    in_force: frozenset[str] = frozenset()
    """What had been activated when the step began: its calls were screened against no more."""
    remote_tools: tuple[ev.RemoteTool, ...] = ()
    fired_rules: Mapping[str, int] = {}
    """The step in which each dynamic rule first fired."""
    todos: tuple[Todo, ...] = ()
    jobs: int = 0

    meter: ev.UsageDelta = UNMETERED
    estimated_cost_usd: float = 0.0
    others_cost_usd: float = 0.0

    # Counts of things that have gone wrong in a row.
    empty_replies: int = 0
    provider_errors: int = 0
    overflows: int = 0
    crashes: int = 0
    rejections: tuple[str, ...] = ()
    repeats: int = 0
    """Steps with the same calls and results, of which the next two are fingerprints."""
    this_step: int = 0
    last_step: int = 0

    @property
    def spent_usd(self) -> float:
        return self.meter.cumulative_cost_usd + self.estimated_cost_usd + self.others_cost_usd

    @property
    def next_job(self) -> str:
        return f"job_{self.jobs + 1}"


def fold_run(run_id: str, events: Iterable[Fact]) -> Run:
    started, *rest = events
    assert isinstance(started, ev.RunStarted)
    run = Run(run_id, started.spec)
    for event in rest:
        run = evolve(run, event)
    return run


def evolve(run: Run, event: Fact) -> Run:
    match event:
        case ev.CallFact():
            return _evolve_call(run, event)
        case ev.StepStarted():
            began = event.step_start_ms
            return replace(run, phase=Phase.READY_TO_ASK, step=event.step, step_start_ms=began, in_force=run.activated)
        case ev.TurnRequested():
            return replace(run, phase=Phase.ASKING)
        case ev.UsageDelta():
            return replace(run, meter=event, estimated_cost_usd=run.estimated_cost_usd + event.estimated_cost_usd)
        case ev.TurnCompleted():
            return _answered(run, event)
        case ev.StepCompleted():
            repeats = run.repeats + 1 if event.tool_calls and run.this_step == run.last_step else 1
            return replace(run, phase=Phase.BETWEEN_STEPS, repeats=repeats, last_step=run.this_step, this_step=0)
        case ev.ProviderResolved():
            phase = Phase.BETWEEN_STEPS if run.phase is Phase.QUEUED else run.phase
            return replace(run, phase=phase, provider=event.provider, window=event.context_window)
        case ev.PromptResolved():
            activated = run.activated | {"skill"} if event.skills else run.activated
            return replace(run, agents_md=event.agents_md, skills=event.skills, activated=activated)
        case ev.TurnInterrupted():
            return _interrupted(run, event)
        case ev.RunEnded():
            return replace(run, phase=Phase.ENDED, open_calls={})
    return _evolve_rarer(run, event)


def _evolve_rarer(run: Run, event: Fact) -> Run:
    if (command := getattr(event, "command", None)) is not None:
        run = replace(run, handled=run.handled | {command})
    match event:
        case ev.WorkspaceProvisioned() if event.worker_id:
            return replace(run, placed=event)
        case ev.WorkspaceProvisioned():
            return replace(run, provisioned=True, snapshot_due=event.workspace_type == "worktree")
        case ev.WorkspaceSnapshot():
            return replace(run, snapshot=event.commit, snapshot_due=False)
        case ev.ToolsActivated():
            known = {tool.name: tool for tool in (*run.remote_tools, *event.remote)}
            return replace(run, activated=run.activated.union(event.tools), remote_tools=tuple(known.values()))
        case ev.RuleInjected():
            return replace(run, fired_rules={event.rule_id: event.step, **run.fired_rules})
        case ev.TodosUpdated():
            return replace(run, todos=event.todos)
        case ev.SkillActivated():
            return replace(run, skill=event)
        case ev.CostShared():
            return replace(run, others_cost_usd=event.others_cost_usd)
        case ev.JobStarted():
            return replace(run, jobs=run.jobs + 1)
        case ev.OutputRejected():
            return replace(run, unfinished_reply=True, rejections=(*run.rejections, event.error))
        case ev.Recovered():
            return replace(run, crashes=run.crashes + 1)
    return run


def _answered(run: Run, event: ev.TurnCompleted) -> Run:
    reply = event.message
    calls = {call.id: OpenCall(call) for call in reply.tool_calls}
    return replace(
        run,
        phase=Phase.ANSWERED,
        reply=reply,
        truncated=event.truncated,
        unfinished_reply=event.paused,
        open_calls=calls,
        call_ids=run.call_ids.union(calls),
        last_tools=tuple(call.name for call in reply.tool_calls) or run.last_tools,
        empty_replies=run.empty_replies + 1 if reply.blank else 0,
        provider_errors=0,
        overflows=0,
        crashes=0,
    )


def _interrupted(run: Run, event: ev.TurnInterrupted) -> Run:
    return replace(
        run,
        phase=Phase.READY_TO_ASK,
        window=event.context_window or run.window,
        estimated_cost_usd=run.estimated_cost_usd + event.estimated_cost_usd,
        provider_errors=run.provider_errors + (event.reason == "provider_error"),
        overflows=run.overflows + (event.reason == "context_overflow"),
        crashes=run.crashes + (event.reason == "restart"),
    )


def _evolve_call(run: Run, event: ev.CallFact) -> Run:
    def moved(stage: Stage, **more: Any) -> Run:
        call = replace(run.open_calls[event.call_id], stage=stage, **more)
        return replace(run, open_calls={**run.open_calls, event.call_id: call})

    match event:
        case ev.ToolStarted() | ev.ApprovalGranted():
            return moved(Stage.CLEARED)
        case ev.ToolCompleted() | ev.ToolBlocked():
            still_open = dict(run.open_calls)
            call = still_open.pop(event.call_id).call
            fingerprint = hash((run.this_step, call.name, call.arguments, without_scratch_names(event.output)))
            return replace(run, open_calls=still_open, this_step=fingerprint, crashes=0)
        case ev.ToolDispatched():
            return replace(moved(Stage.DISPATCHED), snapshot_due=run.spec.workspace_type == "worktree")
        case ev.CheckpointOpened():
            return moved(Stage.WAITING, checkpoint=event)
        case ev.ApprovalDenied():
            return moved(Stage.EXPIRED if event.reason == "timeout" else Stage.DENIED)
    return run


def without_scratch_names(output: str) -> str:
    """The file in which a long result is saved has a new name each time."""
    return SCRATCH_NAME.sub("", output) if "/output-" in output else output


def totals(meter: ev.UsageDelta) -> tuple[ev.UsageTotals, ev.CostTotals]:
    used = meter.cumulative_usage
    return (
        ev.UsageTotals(used.prompt_tokens, used.completion_tokens, used.total_tokens, meter.turn_usage.total_tokens),
        ev.CostTotals(meter.cumulative_cost_usd, meter.turn_cost_usd, meter.cost_status, meter.pricing_version),
    )
