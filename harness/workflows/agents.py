"""A workflow's calls on agents and on people. They run on the server's loop."""

from collections.abc import Sequence
from typing import Any, Generic, Literal, TypedDict, TypeVar
from uuid import uuid4

import msgspec
from msgspec import UNSET, Struct

from harness import clock
from harness.agent.starting import Extras
from harness.errors import HarnessError, WorkflowError
from harness.events import workflow as wf
from harness.events.fact import Fact
from harness.events.run import Option
from harness.events.spec import CleanupPolicy
from harness.shapes.requests import RunRequest
from harness.workflows.calls import as_json, call, clean, result_of
from harness.workflows.execution import Execution
from harness.workflows.ledger import BRANCH
from harness.workflows.waits import child_run, decision, trouble_of

T = TypeVar("T")

SCHEMA_UNMET = "the answer does not fit output_schema"


class AgentOptions(TypedDict, total=False):
    label: str
    phase: str
    model: str
    provider: str
    profile: str
    agent_type: str
    """The profile, if that is not given."""
    system_prompt: str
    allowed_tools: Sequence[str]
    isolation: Literal["", "inline", "worktree"]
    cleanup_policy: Literal["", CleanupPolicy]
    max_steps: int
    max_cost_usd: float


class AgentResult(Struct, Generic[T], frozen=True):
    output: str
    schema: T
    """The answer as a value, if a schema was given."""
    total_tokens: int
    cost_usd: float
    run_id: str


async def ask_agent(execution: Execution, prompt: str, schema: Any, options: AgentOptions) -> AgentResult[Any]:
    branch, request = BRANCH.get(), _request(prompt, schema, options)
    kind = Any if schema is None or isinstance(schema, dict) else schema
    extras = Extras(cleanup_policy=options.get("cleanup_policy") or "preserve")

    def begin() -> list[Fact]:
        if 0 < execution.budget <= execution.tokens:
            return [wf.StepStarted("budget", "budget")]
        label, phase = clean(options.get("label") or clean(prompt, 60), 1000), options.get("phase") or branch.phase
        isolation = options.get("isolation") or "inline"
        return [wf.AgentStarted(label, clean(phase), clean(prompt, 200), isolation, f"run_{uuid4()}")]

    async def work(began: wf.Began, again: bool) -> list[Fact]:
        if not isinstance(began, wf.AgentStarted):
            return [wf.StepFailed("budget", error=f"the budget of {execution.budget} tokens is used up")]
        label, phase, run_id = began.label, began.phase, began.run_id
        try:
            run = await child_run(execution, request, extras._replace(run_id=run_id))
        except HarnessError as error:
            return [wf.AgentFailed(label, phase, run_id, error=f'agent "{label}": {error}')]
        tokens, value = run.usage_totals.total_tokens, None if run.parsed_output is UNSET else run.parsed_output
        try:
            if not (trouble := trouble_of(run)):
                msgspec.convert(value, kind)
                result = as_json(AgentResult(run.output, value, tokens, run.cost_totals.cost_usd_total, run_id), "it")
                return [wf.AgentCompleted(label, phase, schema is not None, run_id, tokens, result=result)]
        except (msgspec.ValidationError, WorkflowError) as error:
            trouble = f"{SCHEMA_UNMET}: {error}"
        misfit, output = trouble.startswith(SCHEMA_UNMET), clean(run.output, 500)
        return [wf.AgentFailed(label, phase, run_id, tokens, output, misfit, error=f'agent "{label}": {trouble}')]

    finished = await call(execution, (request, extras.cleanup_policy), begin, work, execution.throttle)
    spend(execution, getattr(finished, "total_tokens", 0))
    result = result_of(finished)
    return AgentResult(**result | {"schema": msgspec.convert(result["schema"], kind)})


def spend(execution: Execution, tokens: int) -> None:
    BRANCH.get().tokens += tokens
    execution.tokens += tokens


def _request(prompt: str, schema: Any, options: AgentOptions) -> RunRequest:
    try:
        if unknown := options.keys() - AgentOptions.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)}")
        given: dict[str, Any] = dict(msgspec.convert(options, AgentOptions))
        same = "model", "system_prompt", "allowed_tools", "max_steps", "max_cost_usd"
        fields = {name: given[name] for name in same if name in given} | {
            "prompt": clean(prompt, 4 << 20),
            "provider_name": given.get("provider", ""),
            "profile": given.get("profile") or given.get("agent_type", ""),
            "workspace_type": "worktree" if given.get("isolation") == "worktree" else "",
            "output_schema": schema if schema is None or isinstance(schema, dict) else _schema_of(schema),
        }
        if len(prompt) > 1 << 20:
            raise TypeError("a prompt is at most a million characters")
        return msgspec.convert(fields, RunRequest)
    except (TypeError, msgspec.ValidationError) as error:
        raise WorkflowError(f"ctx.agent: {error}") from error


def _schema_of(kind: Any) -> dict[str, Any]:
    """Without a reference where one definition is all there is, which is easier on the model and quicker to check."""
    schema = msgspec.json.schema(kind)
    if schema.keys() == {"$ref", "$defs"} and msgspec.json.encode(schema).count(b'"$ref"') == 1:
        (schema,) = schema["$defs"].values()
    return schema


async def ask_person(execution: Execution, prompt: str, choices: Sequence[Any]) -> str:
    try:
        options = [Option(each) if isinstance(each, str) else msgspec.convert(each, Option) for each in choices[:4]]
    except msgspec.ValidationError as error:
        raise WorkflowError(f"ctx.question: {error}") from error
    options += [Option("Continue"), Option("Stop")] if not options else [Option("Other")] * (len(options) == 1)
    message = clean(prompt)

    def begin() -> list[Fact]:
        deadline, name = clock.to_datetime(clock.now()) + execution.world.patience, uuid4()
        about = f"workflow_question_{name}", tuple(options), f"checkpoint_{name}", deadline
        return [wf.Asked("question", message, True, *about)]

    async def work(asked: wf.Asked, again: bool) -> list[Fact]:
        if answers := (await decision(execution, asked.checkpoint_id, asked.deadline_at)).payload:
            return [wf.StepCompleted(asked.call_id, result=as_json(answers[message], "the answer"))]
        return [wf.StepFailed(asked.call_id, error="nobody answered the question in time")]

    return str(result_of(await call(execution, ("question", message, options), begin, work)))
