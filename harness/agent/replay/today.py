"""Today's configuration, as far as a recording's requests depend on it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from harness.agent.opening import AGENTS_FILE, MAX_AGENTS_BYTES, agents_text, read_agents_md
from harness.agent.replay.rollout import Rollout
from harness.catalog.profiles import find_profiles
from harness.catalog.shelves import Shelves
from harness.catalog.skills import Skills, find_skills
from harness.errors import ToolError
from harness.events.fact import Fact
from harness.events.run import PromptResolved
from harness.events.spec import Fence, Spec
from harness.tools import worktree
from harness.tools.workspace import CONFINED, Workspace


class Configuration(NamedTuple):
    agents_md: str
    skills: Skills
    profile: Fence | None


async def configuration_for(
    rollout: Rollout, shelves: Shelves, root: str, profile_changes: Sequence[Fact] | None
) -> Configuration:
    """With no log to give the changes, a profile that was made through the API is taken as recorded."""
    spec, profile = rollout.started.spec, rollout.started.spec.profile
    if profile and not (profile.from_api and profile_changes is None):
        entry = (await find_profiles(shelves, root, profile_changes or ())).by_name.get(profile.name)
        profile = entry.fence if entry else None
    if spec.placement:  # A worker's files are out of reach, so its AGENTS.md is taken as recorded.
        agents_md = "".join(each.agents_md for each in rollout.events if isinstance(each, PromptResolved))
    else:
        agents_md = await _agents_md(spec, Workspace(root, root, CONFINED, shelves.sandbox))
    return Configuration(agents_md, await find_skills(shelves, root), profile)


async def _agents_md(spec: Spec, workspace: Workspace) -> str:
    if spec.folder_type == "worktree":
        with suppress(ToolError):
            if (data := await worktree.committed(workspace, spec.base, AGENTS_FILE, MAX_AGENTS_BYTES)) is not None:
                return agents_text(data)
    return "" if spec.folder_type == "local" else (await read_agents_md(workspace))[0]
