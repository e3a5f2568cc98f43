"""What happens next to a step's calls: each is announced and, if need be, approved; then they run in order."""

from datetime import datetime
from itertools import takewhile
from uuid import NAMESPACE_URL, uuid5

from harness import clock
from harness.agent.actions import (
    CUT_SHORT,
    NOT_RUN,
    Action,
    AskCaller,
    Delegate,
    Expire,
    Mutate,
    Note,
    Observe,
    Wait,
    cancelled,
    completion,
    failed,
)
from harness.agent.questions import ASK_USER, numbered
from harness.agent.toolbox import Toolbox
from harness.errors import ToolError
from harness.events import run as ev
from harness.events.inbox import Decided
from harness.events.messages import ToolCall
from harness.projections.inbox import Inbox
from harness.projections.run_state import OpenCall, Run, Stage
from harness.tools.output import clipped
from harness.tools.tool import failure, refusal, success

UNKNOWN_OUTCOME = failure(
    "outcome unknown: the server stopped while this call was running. It may or may not have taken "
    "effect, and it was not run again. Check before you repeat it."
)
CUT_OFF = "not run: your reply was cut off at the token limit during this call; send less at once"
BEYOND_SKILLS = ("skill", "AskUserQuestion", "find_tool")
DENIALS = {
    Stage.DENIED: refusal("permission_denied", message="tool call denied by operator"),
    Stage.EXPIRED: refusal("approval_timeout", message="nobody approved this tool call in time"),
}


def work_on_calls(run: Run, inbox: Inbox, toolbox: Toolbox, now: int) -> Action:
    calls = list(run.open_calls.values())
    for waiting in calls:
        if waiting.stage is Stage.WAITING:
            return _await_decision(run, waiting, inbox, now)
        if waiting.stage is Stage.REQUESTED:
            return cancelled(run) if inbox.cancelled else _announce(run, waiting.call, toolbox, now)
    first, kind = calls[0], toolbox.kind_of(calls[0].call)
    if first.stage is Stage.DISPATCHED and kind != "delegates":
        return Note([completion(run, first.call, UNKNOWN_OUTCOME)])
    if first.stage in DENIALS:
        return Note([completion(run, first.call, DENIALS[first.stage])])
    if inbox.cancelled:
        return Note([completion(run, first.call, CUT_SHORT if first.may_have_run else NOT_RUN)])
    match kind:
        case "delegates":
            together = takewhile(lambda each: _delegates_with_others(each, toolbox), calls)
            return Delegate([each.call for each in together] or [first.call])
        case "acts":
            return Mutate(first.call)
        case "asks":
            return (
                _ask_user(run, first.call, toolbox, now)
                if first.call.name == ASK_USER.schema.name
                else AskCaller(first.call)
            )
        case "keeps_state":
            return Observe([first.call])
    readers = takewhile(lambda each: each.stage is Stage.CLEARED and toolbox.kind_of(each.call) == "reads", calls)
    return Observe([each.call for each in readers])


def _delegates_with_others(waiting: OpenCall, toolbox: Toolbox) -> bool:
    ready = waiting.stage in (Stage.CLEARED, Stage.DISPATCHED) and toolbox.kind_of(waiting.call) == "delegates"
    return ready and not toolbox.tools[waiting.call.name].alone


def _announce(run: Run, call: ToolCall, toolbox: Toolbox, now: int) -> Note:
    about = run.step, call.id, call.name
    started = ev.ToolStarted(*about, call.arguments)
    if run.truncated and call == run.reply.tool_calls[-1]:
        return Note([started, ev.ToolBlocked(*about, "reply_cut_off", failure(CUT_OFF).output)])
    if (skill := run.skill) and not skill.unrestricted and call.name not in (*skill.allowed_tools, *BEYOND_SKILLS):
        refused = failure(f'the skill "{skill.skill}" allows only {", ".join(skill.allowed_tools)}')
        return Note([started, ev.ToolBlocked(*about, "not_in_allowed_tools", refused.output, skill.skill)])
    verdict = toolbox.screen(call)
    if verdict.blocked:
        return Note([started, ev.ToolBlocked(*about, verdict.blocked, failure(verdict.message).output)])
    if verdict.needs_approval:
        return Note([started, ev.ApprovalRequired(*about, *new_checkpoint(run, call, toolbox, now), call.arguments)])
    return Note([started])


def new_checkpoint(
    run: Run, call: ToolCall, toolbox: Toolbox, now: int, purpose: str = "approval"
) -> tuple[str, datetime]:
    checkpoint_id = f"checkpoint_{uuid5(NAMESPACE_URL, f'{run.id} {purpose} {call.id}')}"
    return checkpoint_id, clock.to_datetime(now) + toolbox.patience


def _ask_user(run: Run, call: ToolCall, toolbox: Toolbox, now: int) -> Note:
    try:
        asked = numbered(ASK_USER.parse(call.arguments))
    except ToolError as error:
        return Note([completion(run, call, failure(str(error)))])
    return Note(
        [ev.WaitingForUser(run.step, call.id, call.name, *new_checkpoint(run, call, toolbox, now, "result"), asked)]
    )


def _await_decision(run: Run, waiting: OpenCall, inbox: Inbox, now: int) -> Action:
    checkpoint = waiting.checkpoint
    assert checkpoint
    if decision := inbox.decisions.get(checkpoint.checkpoint_id):
        return _follow(run, waiting.call, checkpoint, decision, now)
    if inbox.cancelled:
        return cancelled(run)
    due = clock.to_datetime(now) >= checkpoint.deadline_at
    return Expire(checkpoint.checkpoint_id) if due else Wait(checkpoint.deadline_at)


def _follow(run: Run, call: ToolCall, checkpoint: ev.CheckpointOpened, decision: Decided, now: int) -> Action:
    about = run.step, call.id, call.name
    expired, payload = decision.verdict == "expired", decision.payload or {}
    if isinstance(checkpoint, ev.ApprovalRequired):
        denied = ev.ApprovalDenied(*about, "timeout" if expired else "operator")
        return Note([ev.ApprovalGranted(*about) if decision.verdict == "approved" else denied])
    if isinstance(checkpoint, ev.WaitingForUser):
        if expired:
            late = failure("nobody answered the question in time")
            return failed(run, late.error, "input_timeout", before=[completion(run, call, late)])
        outcome = success({"questions": checkpoint.questions, "answers": payload})
    elif expired:
        outcome = failure("outcome unknown: the caller sent no result in time")
    else:
        outcome = success(payload)._replace(error=error if isinstance(error := payload.get("error"), str) else "")
        outcome = clipped(outcome, run.window)
    return Note([completion(run, call, outcome), ev.Resumed(*about, clock.to_datetime(now))])
