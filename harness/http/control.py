"""/v1/runs/{id}/...: controlling a run."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from harness.agent.once import idempotent
from harness.agent.run_tools import Todos
from harness.events.messages import CompactionMode
from harness.events.run import Question, WaitingForUser
from harness.http.call import Call
from harness.http.routes import ONCE, READ, WRITE, Routes
from harness.shapes.requests import Asked
from harness.shapes.runs import Done

route = Routes()


DEFAULT_KEEP_LAST = 4
PRESSURES = {"high": 60_000, "medium": 30_000, "low": -1}


class Decision(Asked, frozen=True):
    call_id: str = ""
    option: Literal[""] = ""


class Steering(Asked, frozen=True):
    prompt: str = ""


class Answers(Asked, frozen=True):
    answers: dict[str, Any]


class TodoList(Asked, frozen=True):
    todos: Todos = ()


class CompactRequest(Asked, frozen=True):
    mode: Literal["", CompactionMode] = ""
    keep_last: Annotated[int, Meta(ge=0)] = 0
    instruction: str = ""


class Questions(Struct, frozen=True):
    run_id: str
    call_id: str
    tool: str
    questions: tuple[Question, ...]
    deadline_at: datetime
    checkpoint_id: str


class RunTodos(Struct, frozen=True):
    run_id: str
    todos: Todos


class ContextInfo(Struct, frozen=True):
    message_count: int
    estimated_tokens: int
    context_pressure: str
    context_window: int


class RunCompacted(Struct, frozen=True):
    ok: bool
    messages_removed: int
    mode: CompactionMode
    summary: str


@route("POST /v1/runs/{run_id}/cancel", WRITE)
async def cancel_run(request: Call, run_id: str) -> Done:
    """Cancel a run."""
    await request.services.commands.cancel(request.caller, run_id)
    return Done("cancelling")


@route("POST /v1/runs/{run_id}/approve", WRITE)
async def approve_call(request: Call, run_id: str, body: Decision = Decision()) -> Done:
    """Approve the call for which a run or its subagent waits."""
    await request.services.commands.decide(request.caller, run_id, "approved", body.call_id)
    return Done("approved")


@route("POST /v1/runs/{run_id}/deny", WRITE)
async def deny_call(request: Call, run_id: str, body: Decision = Decision()) -> Done:
    """Deny the call for which a run or its subagent waits."""
    await request.services.commands.decide(request.caller, run_id, "denied", body.call_id)
    return Done("denied")


@route(
    "POST /v1/runs/{run_id}/steer",
    WRITE,
    status=202,
    headers=ONCE,
    errors="run_not_active steering_buffer_full idempotency_conflict",
)
async def steer_run(request: Call, run_id: str, body: Steering) -> Done:
    """Send a run a message, which it reads before its next step."""
    run, key = request.services.runs.find(request.caller, run_id).stream, request.idempotency_key
    once = [idempotent(run.tenant, key, ("steer", run_id, body))] if key else []
    await request.services.commands.steer(request.caller, run_id, body.prompt, once)
    return Done("accepted")


@route("GET /v1/runs/{run_id}/input", READ, errors="no_pending_input")
async def get_question(request: Call, run_id: str) -> Questions:
    """Get the questions for which a run waits."""
    found = request.services.commands.question(request.caller, run_id)
    asked = found.opened
    assert isinstance(asked, WaitingForUser)
    return Questions(found.run.name, asked.call_id, asked.tool, asked.questions, asked.deadline_at, asked.checkpoint_id)


@route("POST /v1/runs/{run_id}/input", WRITE, status=202, errors="no_pending_input")
async def answer_question(request: Call, run_id: str, body: Answers) -> Done:
    """Answer a run's questions."""
    await request.services.commands.answer(request.caller, run_id, body.answers)
    return Done("accepted")


@route("GET /v1/runs/{run_id}/todos", READ)
async def get_todos(request: Call, run_id: str) -> RunTodos:
    """Get a run's todo list."""
    return RunTodos(run_id, request.services.runs.snapshot(request.caller, run_id).run.todos)


@route("PUT /v1/runs/{run_id}/todos", WRITE, errors="run_not_active")
async def replace_todos(request: Call, run_id: str, body: TodoList) -> RunTodos:
    """Replace a run's todo list."""
    return RunTodos(run_id, await request.services.commands.replace_todos(request.caller, run_id, body.todos))


@route("GET /v1/runs/{run_id}/context", READ)
async def get_context(request: Call, run_id: str) -> ContextInfo:
    """See how full a run's context window is."""
    snapshot = request.services.runs.snapshot(request.caller, run_id)
    transcript = request.services.runs.transcript(snapshot)
    pressure = next(name for name, above in PRESSURES.items() if transcript.tokens > above)
    return ContextInfo(len(transcript.messages), transcript.tokens, pressure, snapshot.run.window)


@route("POST /v1/runs/{run_id}/compact", WRITE, timed=False, errors="run_not_active summarize_failed spend_cap_reached")
async def compact_run(request: Call, run_id: str, body: CompactRequest = CompactRequest()) -> RunCompacted:
    """Shorten an active run's history."""
    mode, keep_last = body.mode or "strip", body.keep_last or DEFAULT_KEEP_LAST
    result = await request.services.commands.compact(request.caller, run_id, mode, keep_last, body.instruction)
    return RunCompacted(True, result.removed, mode, result.summary)
