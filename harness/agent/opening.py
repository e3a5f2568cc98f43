"""Getting a run ready for its first step: its workspace, provider, tools and prompt."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from harness.agent import own_workspace
from harness.agent.actions import Action, Note, failed
from harness.agent.live import LiveRun
from harness.catalog.skills import find_skills
from harness.errors import ToolError
from harness.events import run as ev
from harness.events.fact import Fact
from harness.providers.model import ModelError, Route
from harness.tools.belongings import Belongings
from harness.tools.tool import Args, Context
from harness.tools.tool import tool as define_tool
from harness.tools.workspace import Workspace

AGENTS_FILE = "AGENTS.md"
MAX_AGENTS_BYTES = 32 * 1024
OFFERED_AT_FIRST = 60
"""Of a run's MCP tools. Providers take only so many, and `find_tool` reaches the rest."""


async def open_run(live: LiveRun) -> Action | None:
    spec = live.run.spec
    if (spec.workspace_type or spec.placement) and not (live.run.provisioned or live.run.placed):
        try:
            return await _provision(live)
        except (ToolError, OSError) as error:
            kind = (spec.placement.location_type or "worker") if spec.placement else spec.workspace_type
            event = ev.ProvisionFailed(0, kind, str(error))
            return failed(live.run, f"workspace provisioning failed: {error}", before=[event])
    try:
        async with live.interruptible():
            return Note(await _opening_events(live))
    except (ModelError, ToolError) as error:
        return failed(live.run, str(error))
    return None


async def _provision(live: LiveRun) -> Note | None:
    if not (spec := live.run.spec).placement:
        await own_workspace.provision(live)
        return Note([ev.WorkspaceProvisioned(0, spec.workspace_type, live.workspace.root, spec.branch)])
    async with live.interruptible():
        live.record(await live.world.relay.place(live.stream, spec))
    # No worker may see a run that a crash could then place elsewhere.
    await live.journal.commit()
    return None


async def next_fallback(live: LiveRun, names: Sequence[str], tried: Sequence[str] = ()) -> Route | None:
    """The first of these providers that can be used and has not been."""
    for name in names:
        with suppress(ModelError):
            route = await live.route(name)
            if route.provider not in tried:
                return route
    return None


def fallback_warning(step: int, old: str, new: str, error: ModelError) -> ev.PromptWarning:
    return ev.PromptWarning(step, "provider_fallback", f"falling back to {new}", old, new, str(error))


async def _opening_events(live: LiveRun) -> list[Fact]:
    spec = live.run.spec
    events: list[Fact] = []
    try:
        route = await live.route(spec.provider)
    except ModelError as error:
        # The empty name is whoever serves the model.
        names = [] if spec.fallbacks is None else [*spec.fallbacks, "", live.world.router.default]
        if not (other := await next_fallback(live, names)):
            raise
        route = other
        events.append(fallback_warning(0, spec.provider, route.provider, error))
    window = await route.window()
    warnings = [ev.PromptWarning(0, "small_context_window", window.warning)] if window.warning else []
    events.append(ev.ProviderResolved(0, spec.called_model, route.provider, window.tokens))
    if not (brief := spec.brief).system_prompt:
        instructions, trouble = await (_workers_agents_md(live) if spec.placement else read_agents_md(live.workspace))
        skills = await find_skills(live.world.catalog.shelves, spec.workspace)
        missing = [name for name in brief.skills if name not in skills.by_name]
        warnings += [*trouble, *(ev.PromptWarning(0, "skill_resolve_failed", f'no skill "{name}"') for name in missing)]
        applied = (
            brief.behaviors or None,
            brief.talents or None,
            tuple(n for n in brief.skills if n not in missing) or None,
        )
        texts = instructions, skills.for_prompt(brief.skills, listed=live.toolbox.permits("skill"))
        events.append(ev.PromptResolved(0, brief.intent, brief.profile, False, bool(warnings), *applied, *texts))
    events += warnings
    if remote := await _mcp_tools(live):
        events.append(ev.ToolsActivated(0, tuple(tool.name for tool in remote[:OFFERED_AT_FIRST]), remote))
    if earlier := len(live.transcript.messages) - 1:
        events.append(ev.ConversationContinued(0, earlier))
    return events


async def read_agents_md(workspace: Workspace) -> tuple[str, list[ev.PromptWarning]]:
    if not os.access(f"{workspace.root}/{AGENTS_FILE}", os.F_OK, follow_symlinks=False):
        return "", []
    try:
        data = await asyncio.to_thread(workspace.read, AGENTS_FILE)
        if b"\0" in data:
            raise ToolError("AGENTS.md is not UTF-8 text; save it in that encoding")
    except ToolError as error:
        return "", [ev.PromptWarning(0, "agents_md_unread", str(error))]
    cut = ev.PromptWarning(0, "agents_md_cut", f"only {MAX_AGENTS_BYTES} bytes of AGENTS.md are used")
    return agents_text(data), [cut] if len(data) > MAX_AGENTS_BYTES else []


@define_tool("reads")
async def agents_md(context: Context, args: Args) -> tuple[str, list[ev.PromptWarning]]:
    """For the server to call on a worker."""
    return await read_agents_md(context.workspace)


async def _workers_agents_md(live: LiveRun) -> tuple[str, list[ev.PromptWarning]]:
    context = Context(live.workspace, Belongings(), live.cancelled, lambda text: None, str)
    outcome = await live.world.relay.call(live.stream.tenant, live.run, agents_md, "", 16 * MAX_AGENTS_BYTES, context)
    with suppress(msgspec.DecodeError):
        text, warnings = msgspec.json.decode(outcome.output, type=tuple[str, list[ev.PromptWarning]])
        return text[:MAX_AGENTS_BYTES], [
            ev.PromptWarning(0, each.code[:50], each.message[:500]) for each in warnings[:1]
        ]
    raise ToolError(f"the worker cannot be asked for {AGENTS_FILE}: {outcome.error}")


def agents_text(data: bytes) -> str:
    return data[:MAX_AGENTS_BYTES].decode("utf-8-sig", errors="replace").replace("\r\n", "\n").strip()


async def _mcp_tools(live: LiveRun) -> tuple[ev.RemoteTool, ...]:
    """The tools of the run's own servers, and the shared ones that it names."""
    spec, mcp, tenant = live.run.spec, live.world.mcp, live.stream.tenant
    tools: list[ev.RemoteTool] = []
    if spec.mcp_servers:
        for clash in mcp.shared_with(tenant).keys() & {server.name for server in spec.mcp_servers}:
            raise ToolError(f'this server already has an MCP server named "{clash}"')
        tools += await mcp.own_tools(live.stream, spec, live.workspace, live.world.belongings[live.run.id])
    known = {tool.name for tool in tools}
    if named := {name for name in spec.named_tools if name.startswith("mcp_")} - known:
        shared, problems = await mcp.shared_tools(tenant)
        tools += (tool for tool in shared if tool.name in named)
        for missing in named - {tool.name for tool in shared}:
            raise ToolError(" ".join([f'allowed_tools: no MCP server has "{missing}".', *problems.values()]))
    return tuple(tool for tool in tools if live.toolbox.permits(tool.name))
