"""A live run that starts from the exact history after a step of another."""

from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from harness.agent.actions import CUT_SHORT
from harness.agent.admission import inherited_spec
from harness.agent.prompt import profile_for
from harness.agent.replay.integrity import mismatches, unsendable
from harness.agent.replay.rollout import Rollout
from harness.agent.world import Defaults
from harness.auth import Caller
from harness.errors import invalid
from harness.events import run as ev
from harness.events.conversation import Forked
from harness.events.fact import Fact, Stream
from harness.events.messages import History, Message
from harness.events.spec import Brief, Spec
from harness.projections.transcript import Transcript

GO_ON = Message("user", "Continue.", is_meta=True)


class Changes(NamedTuple):
    prompt: str = ""
    model: str = ""
    system_prompt: str = ""


class ForkPlan(NamedTuple):
    seed: Forked
    opening: list[Fact]
    files: str


def events_through(rollout: Rollout, step: int) -> list[ev.RunFact]:
    if not 0 <= step <= rollout.last_step:
        raise invalid(f"fork_step must be from 0 to {rollout.last_step}, the run's last step")
    return list(takewhile(lambda event: event.step <= step, rollout.events))


def history_after(rollout: Rollout, step: int) -> History:
    history = Transcript().begin_with(rollout.history).extend(events_through(rollout, step)).history(CUT_SHORT.output)
    if problem := next(mismatches(events_through(rollout, step)), "") or unsendable(history.messages):
        raise invalid(f"the recording cannot be forked: {problem}")
    if not history.messages:
        raise invalid("the recording cannot be forked: it has no messages")
    return history


def plan_fork(
    rollout: Rollout, step: int, changes: Changes, caller: Caller, run: Stream, workspace: str, defaults: Defaults
) -> ForkPlan:
    events, history = events_through(rollout, step), history_after(rollout, step)
    prompt = changes.prompt if changes.prompt.strip() else ""
    if not prompt and history.messages[-1].role == "assistant":
        history = replace(history, messages=(*history.messages, GO_ON))
    snapshot = next((each.commit for each in reversed(events) if isinstance(each, ev.WorkspaceSnapshot)), "")
    # A recording may come from anywhere, so the folder is the caller's own.
    spec = replace(inherited_spec(rollout.started.spec, caller, run, snapshot), workspace=workspace)
    if not rollout.run_id:
        spec = replace(spec, model=spec.model or defaults.model, max_steps=defaults.max_steps)
    started = ev.RunStarted(0, prompt or rollout.started.prompt, _changed(spec, changes), carries_on=not prompt)
    started = replace(started, forked_from=rollout.run_id, fork_step=step)
    todos = [each.todos for each in events if isinstance(each, ev.TodosUpdated)][-1:]
    activations = (replace(each, step=0) for each in events if isinstance(each, ev.ToolsActivated))
    skill = [replace(each, step=0) for each in events if isinstance(each, ev.SkillActivated)][-1:]
    opening: list[Fact] = [started, *(ev.TodosUpdated(0, each) for each in todos), *activations, *skill]
    files = {"worktree": "snapshot" if snapshot else "branch", "local": "empty", "": "shared"}[spec.workspace_type]
    return ForkPlan(Forked(rollout.run_id, spec.agent_id, workspace, history), opening, files)


def _changed(spec: Spec, changes: Changes) -> Spec:
    if changes.model:
        if spec.brief.profile == profile_for(spec.called_model):
            spec = replace(spec, brief=replace(spec.brief, profile=profile_for(changes.model)))
        spec = replace(spec, model=changes.model, primary_model="", provider="")
    return replace(spec, brief=Brief(changes.system_prompt)) if changes.system_prompt.strip() else spec
