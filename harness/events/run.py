"""A run's stream. It is also what SSE sends, so names and fields are public unless listed in `private`."""

from datetime import datetime
from typing import Any, ClassVar, Literal

from msgspec import UNSET, Struct

from harness.events.fact import Fact, Stream
from harness.events.messages import Compaction, CompactionMode, CostStatus, Image, Message, Todo, Usage
from harness.events.spec import Revision, Spec


def run_stream(tenant: str, run_id: str, conversation: str) -> Stream:
    return Stream(tenant, "run", run_id, conversation)


class RunFact(Fact, frozen=True):
    step: int


# Opening


class RunStarted(RunFact, frozen=True, tag="run.started"):
    """The run was accepted. It is queued until its provider is resolved."""

    private = ("spec", "images")
    prompt: str
    spec: Spec
    images: tuple[Image, ...] = ()
    previous_run_id: str = ""
    forked_from: str = ""
    fork_step: int | None = None
    carries_on: bool = False
    """A fork whose history already holds its prompt."""


class WorkspaceFact(RunFact, frozen=True):
    workspace_type: str


class WorkspaceProvisioned(WorkspaceFact, frozen=True, tag="workspace.provisioned"):
    private = ("worker_key",)

    workspace_path: str
    branch: str = ""
    worker_id: str = ""
    worker_key: str = ""


class WorkspaceSnapshot(RunFact, frozen=True, tag="workspace.snapshot"):
    """A commit of the worktree's files as this step left them; empty if none could be made."""

    commit: Revision


class ProvisionFailed(WorkspaceFact, frozen=True, tag="workspace.provision_failed"):
    error: str


class WorkspaceDestroyed(WorkspaceFact, frozen=True, tag="workspace.destroyed"):
    workspace_path: str
    branch: str = ""


class ProviderResolved(RunFact, frozen=True, tag="provider.resolved"):
    private = ("context_window",)
    model: str
    provider: str
    context_window: int


class PromptResolved(RunFact, frozen=True, tag="prompt.resolved"):
    private = ("agents_md", "skills")
    intent: str
    model_profile: str
    model_fallback: bool
    has_warnings: bool
    applied_behaviors: tuple[str, ...] | None
    applied_talents: tuple[str, ...] | None
    applied_skills: tuple[str, ...] | None
    agents_md: str = ""
    skills: str = ""
    """What the system prompt says of skills."""


class PromptWarning(RunFact, frozen=True, tag="prompt.warning"):
    code: str
    message: str
    from_provider: str = ""
    to_provider: str = ""
    reason: str = ""


class ConversationContinued(RunFact, frozen=True, tag="conversation.continued"):
    prior_message_count: int


class RemoteTool(Struct, frozen=True):
    """A tool of an MCP server, as the run saw it."""

    name: str
    description: str
    parameters: dict[str, Any]
    server: str
    remote_name: str


class ToolsActivated(RunFact, frozen=True, tag="tool.activated"):
    private = ("remote",)
    tools: tuple[str, ...]
    remote: tuple[RemoteTool, ...] = ()


# Steps


class StepStarted(RunFact, frozen=True, tag="run.step.started"):
    step_start_ms: int


class StepCompleted(RunFact, frozen=True, tag="run.step.completed"):
    tool_calls: int
    duration_ms: int


class Recovered(RunFact, frozen=True, tag="run.recovered"):
    """The server restarted around read-only calls, which run now or again."""


class Steered(RunFact, frozen=True, tag="steering.received"):
    private = ("command",)
    message: str
    command: int
    """The command's seq in the inbox."""


class Advised(RunFact, frozen=True):
    """The server said something to the model."""

    private = ("advice",)
    advice: str


class BudgetPressure(Advised, frozen=True, tag="step_budget.pressure"):
    steps_remaining: int
    depth: int


class RepeatWarning(Advised, frozen=True, tag="run.repeat_warning"):
    repeats: int


class OutputRejected(Advised, frozen=True, tag="output.rejected"):
    error: str


class RuleInjected(RunFact, frozen=True, tag="rule.injected"):
    rule_id: str
    trigger_tool: str


class TodosUpdated(RunFact, frozen=True, tag="todos.updated"):
    private = ("command",)
    todos: tuple[Todo, ...]
    command: int | None = None


class MemoryUpdated(RunFact, frozen=True, tag="working_memory.updated"):
    key: str
    value: Any = UNSET
    """Absent for a key that was deleted."""


class SkillActivated(RunFact, frozen=True, tag="skill.constraint.activated"):
    private = ("digest",)
    skill: str
    allowed_tools: tuple[str, ...]
    unrestricted: bool
    digest: str


class SkillDeactivated(RunFact, frozen=True, tag="skill.constraint.deactivated"):
    skill: str
    reason: str


class CostShared(RunFact, frozen=True, tag="cost.shared"):
    """How much of this run's limit its relatives have used."""

    others_cost_usd: float


class JobStarted(RunFact, frozen=True, tag="job.started"):
    shell_id: str


# Model calls


class TurnRequested(RunFact, frozen=True, tag="llm.turn.requested"): ...


class TextDelta(RunFact, frozen=True, tag="assistant.message.delta"):
    content: str


class ThinkingDelta(RunFact, frozen=True, tag="assistant.thinking.delta"):
    content: str


class CallDelta(RunFact, frozen=True, tag="tool.call.delta"):
    index: int
    call_id: str
    tool: str
    arguments: str


class TurnInterrupted(RunFact, frozen=True, tag="llm.turn.interrupted"):
    """Voids the deltas since the last `llm.turn.requested`. The model is asked again."""

    private = ("context_window",)
    reason: Literal["restart", "shutdown", "provider_error", "context_overflow"]
    error: str = ""
    retry_in_ms: int = 0
    estimated_cost_usd: float = 0.0
    context_window: int = 0
    """What an overflow taught us about the window."""


class UsageDelta(RunFact, frozen=True, tag="usage.delta"):
    turn_usage: Usage
    cumulative_usage: Usage
    turn_cost_usd: float
    cumulative_cost_usd: float
    cost_status: CostStatus
    pricing_version: str
    usage_status: Literal["provider_reported", "provider_unreported"]
    estimated_cost_usd: float = 0.0
    """Where no usage was reported. An estimate counts toward limits, but is in no total."""


class RequestDigest(Struct, frozen=True):
    system_prompt: str
    tools: str
    messages: str


class TurnCompleted(RunFact, frozen=True, tag="llm.turn.completed"):
    private = ("message", "context_tokens", "request")
    tool_calls: int
    total_duration_ms: int
    ttft_ms: int
    provider: str
    message: Message
    truncated: bool = False
    """The reply ended at the model's token limit."""
    paused: bool = False
    """The model has more to say when it is asked again."""
    context_tokens: int = 0
    """The size of the request and reply together, where the provider counted it."""
    request: RequestDigest | None = None


class EmptyReplyRetry(RunFact, frozen=True, tag="llm.empty_response.retry"):
    retry: int
    max_retries: int


class AssistantMessage(RunFact, frozen=True, tag="assistant.message"):
    content: str


# Compaction


class AutoCompactStarted(RunFact, frozen=True, tag="auto_compact.started"):
    estimated_tokens: int
    context_window: int
    threshold: float
    ratio: float
    mode: CompactionMode


class Compacted(RunFact, frozen=True):
    private: ClassVar[tuple[str, ...]] = ("compaction",)
    compaction: Compaction


class AutoCompacted(Compacted, frozen=True, tag="auto_compact.completed"):
    before_tokens: int
    after_tokens: int
    mode: CompactionMode
    error: str = ""


class ToolCompacted(Compacted, frozen=True, tag="compact_history.completed"):
    message_count: int
    duration_ms: int


class ClientCompacted(Compacted, frozen=True, tag="context.compacted"):
    private = ("compaction", "command")
    mode: CompactionMode
    command: int


# Tool calls


class CallFact(RunFact, frozen=True):
    call_id: str
    tool: str


class ToolStarted(CallFact, frozen=True, tag="tool.call.started"):
    arguments: str


class ToolBlocked(CallFact, frozen=True, tag="tool.call.blocked"):
    private = ("output",)
    reason: str
    output: str
    skill: str = ""


class CheckpointOpened(CallFact, frozen=True):
    """The call waits for an answer from outside, which arrives in the inbox."""

    checkpoint_id: str
    deadline_at: datetime


class ApprovalRequired(CheckpointOpened, frozen=True, tag="tool.approval_required"):
    arguments: str


class ResultRequired(CheckpointOpened, frozen=True, tag="tool.result_required"):
    arguments: str


class Option(Struct, frozen=True):
    label: str
    description: str = ""


class Question(Struct, frozen=True, rename={"multi_select": "multiSelect"}):
    question: str
    options: tuple[Option, ...]
    header: str = ""
    multi_select: bool = False
    id: str = ""


class WaitingForUser(CheckpointOpened, frozen=True, tag="run.waiting_for_user"):
    questions: tuple[Question, ...]


class ApprovalGranted(CallFact, frozen=True, tag="tool.approval_granted"): ...


class ApprovalDenied(CallFact, frozen=True, tag="tool.approval_denied"):
    reason: Literal["operator", "timeout"] = "operator"


class Resumed(CallFact, frozen=True, tag="run.resumed"):
    answered_at: datetime


class ToolDispatched(CallFact, frozen=True, tag="tool.call.dispatched"):
    """Committed just before a side effect. From here on the call is never made again."""


class OutputDelta(CallFact, frozen=True, tag="tool.output.delta"):
    stream_index: int
    content: str


class ToolCompleted(CallFact, frozen=True, tag="tool.call.completed"):
    output: str
    duration_ms: int
    error: str = ""


# Ending


class CostLimitReached(RunFact, frozen=True, tag="run.cost_limit_reached"):
    max_cost_usd: float
    cumulative_cost_usd: float


class TurnsExhausted(RunFact, frozen=True, tag="max_turns.exhausted"):
    run_id: str
    turn_count: int
    max_turns: int


class UsageTotals(Struct, frozen=True):
    prompt_tokens_total: int
    completion_tokens_total: int
    total_tokens: int
    last_turn_tokens: int


class CostTotals(Struct, frozen=True, omit_defaults=True):
    cost_usd_total: float
    last_turn_cost_usd: float
    cost_status: CostStatus
    pricing_version: str = ""


class RunEnded(RunFact, frozen=True, kw_only=True):
    private = ("closing",)
    usage_totals: UsageTotals
    cost_totals: CostTotals
    estimated_cost_usd: float = 0.0
    """Of a model call that the ending cut off."""
    closing: tuple[Message, ...] = ()
    """What leaves the history whole: a cut-off answer, results for open calls, steering not yet heard."""


class RunCompleted(RunEnded, frozen=True, kw_only=True, tag="run.completed"):
    output: str
    parsed_output: Any = UNSET
    truncated: bool = False
    """The output ended at the model's token limit."""
    out_of_budget: bool = False
    """It reached its cost limit before it had an answer."""


class RunFailed(RunEnded, frozen=True, kw_only=True, tag="run.failed"):
    error: str
    reason: str = ""
    max_steps: int = 0
    max_turns: int = 0


class RunCancelled(RunEnded, frozen=True, tag="run.cancelled"): ...


DELTAS: tuple[type[Fact], ...] = (TextDelta, ThinkingDelta, CallDelta, OutputDelta)
"""Progress for watchers. A later event repeats or voids each, so no fold reads them."""
