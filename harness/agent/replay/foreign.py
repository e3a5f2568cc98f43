"""The Go server's recordings as our events, as far as their content allows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from harness.events import run as ev
from harness.events.messages import Message, ToolCall
from harness.events.spec import Permissions, Spec
from harness.projections.run_state import UNMETERED, totals


class Payload(Struct, frozen=True):
    step: int = 0
    prompt: str = ""
    model: str = ""
    content: str = ""
    message: str = ""
    call_id: str = ""
    tool: str = ""
    arguments: str = ""
    output: str = ""
    error: str = ""
    reason: str = ""
    tool_calls: int | list[ToolCall] | None = None


READ = {
    *("run.started", "provider.resolved", "steering.received", "llm.turn.completed", "assistant.message"),
    *("assistant.message.delta", "tool.call.started", "tool.call.completed", "tool.call.blocked"),
    *("run.completed", "run.failed", "run.cancelled", "tool.approval_required"),
}


def events_of_foreign(lines: Iterable[tuple[str, dict[str, Any]]]) -> Iterator[ev.RunFact]:
    known = [(name, msgspec.convert(data, Payload)) for name, data in lines if name in READ]
    usage, cost = totals(UNMETERED)
    for at, (name, data) in enumerate(known):
        about = data.step, data.call_id, data.tool
        match name:
            case "run.started":
                model = next((each.model for kind, each in known if kind == "provider.resolved"), "")
                # It does not record its permissions. If it ever asked, a fork had better ask too.
                asked = any(kind == "tool.approval_required" for kind, _ in known)
                permissions = Permissions("workspace", "destructive" if asked else "none", network=False)
                yield ev.RunStarted(
                    0, data.prompt, Spec(agent_id="default", model=model, workspace="", permissions=permissions)
                )
            case "steering.received":
                yield ev.Steered(data.step, data.message, at)
            case "llm.turn.completed":
                reply = _reply(known, at)
                yield ev.TurnCompleted(data.step, len(reply.tool_calls), 0, 0, "", reply)
            case "tool.call.started":
                yield ev.ToolStarted(*about, data.arguments)
            case "tool.call.completed":
                yield ev.ToolCompleted(*about, data.output or "{}", 0, data.error)
            case "tool.call.blocked":
                yield ev.ToolBlocked(*about, data.reason, '{"error":"blocked"}')
            case "run.completed":
                yield ev.RunCompleted(data.step, usage_totals=usage, cost_totals=cost, output=data.output)
            case "run.failed":
                yield ev.RunFailed(data.step, usage_totals=usage, cost_totals=cost, error=data.error)
            case "run.cancelled":
                yield ev.RunCancelled(data.step, usage_totals=usage, cost_totals=cost)


def _reply(known: Sequence[tuple[str, Payload]], at: int) -> Message:
    """It records only how many calls a reply had. The text and the calls are in the events around it."""
    start, end, completed = at, at + 1, known[at][1]
    while known[start - 1][0] == "assistant.message.delta":
        start -= 1
    while end < len(known) and known[end][0] != "llm.turn.completed":
        end += 1
    streamed = "".join(data.content for _, data in known[start:at])
    text = next(
        (data.content for name, data in known[at:end] if name == "assistant.message"), completed.content or streamed
    )
    if isinstance(completed.tool_calls, list):
        return Message("assistant", text, tuple(completed.tool_calls))
    started = [
        ToolCall(data.call_id, data.tool, data.arguments) for name, data in known[at:end] if name == "tool.call.started"
    ]
    return Message("assistant", text, tuple(started[: completed.tool_calls or 0]))
