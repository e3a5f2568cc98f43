"""What a child shares with the run or workflow that started it: its rights, its folder, its limit and its end."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from harness.agent.endings import Endings
from harness.agent.toolbox import allow_lists
from harness.errors import invalid
from harness.events.fact import Stream
from harness.events.inbox import inbox_of
from harness.events.log import Log
from harness.events.spec import Lineage, Spec
from harness.projections.family import is_orphan, is_run
from harness.projections.inbox import Inbox, fold_inbox
from harness.shapes.requests import RunRequest

MAX_DEPTH = 5


class Parent(NamedTuple):
    stream: Stream
    spec: Spec


def with_defaults_of(parent: Parent, request: RunRequest, profiles_model: str) -> RunRequest:
    spec = parent.spec
    if request.workspace_type and (spec.folder_type or spec.placement):
        raise invalid("the parent has a workspace of its own, which its children share")
    request = replace(request, agent_intent=request.agent_intent or "subagent")
    if request.model or profiles_model:
        return request
    return replace(
        request,
        model=spec.called_model,
        provider_name=request.provider_name or spec.provider,
        allow_fallback=request.allow_fallback or spec.fallbacks is not None,
        fallback_providers=spec.fallbacks or (),
    )


def within(parent: Parent, spec: Spec, *, offline: bool = False) -> Spec:
    """The spec, with no more than the parent has."""
    above, name = parent.spec, parent.stream.name
    lineage = above.lineage or Lineage()
    if len(lineage.ancestors) >= MAX_DEPTH:
        raise invalid(f"subagents and workflows nest at most {MAX_DEPTH} deep")
    limits = lineage.limits | ({name: above.max_cost_usd} if above.max_cost_usd else {})
    host = name if above.workspace_type else lineage.host
    own_folder = "" if host or above.placement else spec.workspace_type
    return replace(
        limited_by(above, spec, offline=offline),
        lineage=Lineage((*lineage.ancestors, name), limits, host, above.folder_type),
        workspace_type=own_folder,
        branch=spec.branch if own_folder else "",
        mcp_servers=above.mcp_servers if any(map(is_run, (*lineage.ancestors, name))) else spec.mcp_servers,
    )


def limited_by(above: Spec, spec: Spec, *, offline: bool) -> Spec:
    """The spec with the other's rights in place of its own."""
    # The caller answers its own tools only for the run that it started.
    declared = {tool.name for tool in above.client_tools}
    inherited = () if spec.named_tools else tuple(each for each in above.named_tools if each not in declared)
    denied = (*spec.denied_tools, *above.denied_tools, *(above.profile.denied_tools if above.profile else ()))
    return replace(
        spec,
        max_cost_usd=min(filter(None, (spec.max_cost_usd, above.max_cost_usd)), default=0.0),
        workspace=above.workspace,
        placement=above.placement,
        extra_dirs=above.extra_dirs,
        permissions=replace(above.permissions, network=above.permissions.network and not offline),
        rules=tuple(rule for rule in above.rules if rule.pattern.partition("(")[0] not in declared),
        permission_rules=tuple(r for r in above.permission_rules if r.pattern.partition("(")[0] not in declared),
        allowed_tools=spec.allowed_tools or inherited,
        denied_tools=tuple(each for each in dict.fromkeys(denied) if each not in declared),
        caps=allow_lists(above),
        mcp_servers=above.mcp_servers,
        private_mcp_urls=above.private_mcp_urls,
    )


def inbox_now(log: Log, stream: Stream, spec: Spec, was_cancelled: bool) -> Inbox:
    """The end of an ancestor counts as a cancel. It needs no event, so a crash cannot lose it."""
    inbox = fold_inbox(log.read.events(inbox_of(stream)))
    orphaned = spec.lineage and (was_cancelled or is_orphan(log.db, spec.lineage))
    return replace(inbox, cancelled=True) if orphaned else inbox


def watch_ancestors(endings: Endings, spec: Spec, tell: Callable[[str], None]) -> None:
    for name in spec.lineage.ancestors if spec.lineage else ():
        endings.watch(name, tell, name)
