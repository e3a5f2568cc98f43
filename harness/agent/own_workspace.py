"""The folder of a run that has a `workspace_type`."""

import os
from contextlib import suppress

from harness.agent.live import LiveRun
from harness.errors import ToolError
from harness.events import run as ev
from harness.events.fact import Fact
from harness.events.spec import Spec
from harness.projections.runs import runs_of
from harness.tools import worktree


async def provision(live: LiveRun) -> None:
    if live.run.spec.workspace_type == "worktree":
        spec = live.run.spec
        await worktree.provision(
            live.workspace, spec.branch, await _last_branch(live) if spec.follows_on else spec.base
        )
    else:
        os.makedirs(live.workspace.root, mode=0o700, exist_ok=True)


async def _last_branch(live: LiveRun) -> str:
    log = live.world.log
    for run, _ in reversed(runs_of(log.db, live.stream.tenant, live.stream.conversation)):
        if run != live.stream and isinstance(made := log.read.at(run, 1), ev.WorkspaceProvisioned) and made.branch:
            return made.branch if await worktree.exists(live.workspace, made.branch) else ""
    return ""


async def ensure(live: LiveRun) -> None:
    """A late command can keep a run going after its worktree was put away."""
    if live.run.provisioned and not os.path.isdir(live.workspace.root):
        await provision(live)


async def snapshot(live: LiveRun) -> None:
    commit = ""
    live.journal.send()
    with suppress(ToolError, OSError):
        commit = await worktree.snapshot(live.workspace, live.run.id, live.run.step, live.run.snapshot)
    live.record([ev.WorkspaceSnapshot(live.run.step, commit)])


def keeps_branch(spec: Spec, *, completed: bool) -> bool:
    policy = spec.lineage.cleanup_policy if spec.lineage else "preserve"
    return policy == "preserve" or (policy == "destroy_on_success" and not completed)


async def put_away(live: LiveRun, last: ev.RunEnded) -> list[Fact]:
    """A `local` folder goes with the run's temp folder, once the run has ended."""
    run, root = live.run, live.workspace.root
    if not run.provisioned:
        return []
    if run.spec.workspace_type == "worktree":
        try:
            await worktree.save_and_remove(live.workspace, run.spec.branch)
            if not keeps_branch(run.spec, completed=isinstance(last, ev.RunCompleted)):
                await worktree.drop_branch(live.workspace, run.spec.branch)
        except (ToolError, OSError) as error:
            return [ev.PromptWarning(run.step, "workspace_kept", f"the worktree stays at {root}: {error}")]
    return [ev.WorkspaceDestroyed(run.step, run.spec.workspace_type, root, run.spec.branch)]
