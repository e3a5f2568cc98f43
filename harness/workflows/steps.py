"""The steps that definitions, networks and recipes are made of."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4

import msgspec

from harness.agent.starting import Extras
from harness.errors import HarnessError, WorkflowError
from harness.events import workflow as wf
from harness.events.fact import Fact
from harness.events.messages import ToolCall
from harness.shapes.requests import RunRequest
from harness.shapes.runs import RunInfo
from harness.workflows.calls import as_json, call, clean, result_of
from harness.workflows.execution import Execution
from harness.workflows.templates import as_text
from harness.workflows.waits import child_run, decision, trouble_of


async def run_step(execution: Execution, step_id: str, prompt: str, model: str) -> Any:
    def output(run: RunInfo) -> Any:
        return {"run_id": run.id, "status": run.status, "output": run.output, "error": ""}

    return await _by_a_run(execution, step_id, RunRequest(prompt, model=model, agent_intent="general"), None, output)


async def tool_step(execution: Execution, step_id: str, tool: str, arguments: dict[str, Any], *, any_exit: bool) -> Any:
    """Unless `any_exit`, a command that fails is a step that fails, so that "test, then deploy" stops."""

    def output(run: RunInfo) -> Any:
        result: Any = {"text": run.output}
        with suppress(msgspec.DecodeError):
            result = msgspec.json.decode(run.output)
        if isinstance(result, dict) and result.get("error"):
            raise WorkflowError(as_text(result["error"]))
        if tool == "bash" and result.get("exit_code") and not any_exit:
            raise WorkflowError(f"exit code {result['exit_code']}: {result.get('output', '')[-2000:]}")
        return result

    made = ToolCall("call_1", tool, as_json(arguments, "args"))
    return await _by_a_run(execution, step_id, RunRequest(f"Step {step_id}: {tool}"), made, output)


async def branch_step(execution: Execution, step_id: str, target: str) -> None:
    async def nothing(began: wf.StepStarted) -> None: ...

    await _step(execution, target, wf.StepStarted(step_id, "branch"), nothing)


async def checkpoint_step(execution: Execution, step_id: str, payload: Any, schema: dict[str, Any] | None) -> Any:
    def begin() -> list[Fact]:
        name = f"checkpoint_{uuid4()}"
        return [wf.StepStarted(step_id, "checkpoint", checkpoint_id=name), wf.Suspended(name, step_id, payload, schema)]

    async def work(began: wf.StepStarted, again: bool) -> list[Fact]:
        given = (await decision(execution, began.checkpoint_id, None)).payload or {}
        return [wf.Resumed(began.checkpoint_id, step_id), wf.StepCompleted(step_id, result=as_json(given, "payload"))]

    return result_of(await call(execution, (step_id, payload, schema), begin, work))


async def _by_a_run(
    execution: Execution, step_id: str, request: RunRequest, made: ToolCall | None, output: Callable[[RunInfo], Any]
) -> Any:
    async def run_it(began: wf.StepStarted) -> Any:
        run = await child_run(execution, request, Extras(began.run_id, tool_call=made))
        if trouble := trouble_of(run):
            raise WorkflowError(trouble)
        return output(run)

    started = wf.StepStarted(step_id, "tool" if made else "run", f"run_{uuid4()}")
    return await _step(execution, (request, made), started, run_it)


async def _step(
    execution: Execution, content: object, started: wf.StepStarted, do: Callable[[wf.StepStarted], Awaitable[Any]]
) -> Any:
    name = started.step_id

    async def work(began: wf.StepStarted, again: bool) -> list[Fact]:
        try:
            return [wf.StepCompleted(name, result=as_json(await do(began), "its output"))]
        except (HarnessError, WorkflowError) as error:
            return [wf.StepFailed(name, error=clean(f'step "{name}": {error}', 4000))]

    return result_of(await call(execution, (name, content), lambda: [started], work))
