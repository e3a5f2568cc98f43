"""The tools of one run: which the model is offered, and what becomes of a call to each."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple

from harness.agent.questions import ASK_USER
from harness.errors import ToolError
from harness.events.messages import ToolCall
from harness.events.run import RemoteTool
from harness.events.spec import ClientTool, Effect, Spec
from harness.projections.run_state import Run
from harness.providers.model import ToolSchema
from harness.providers.schemas import portable
from harness.tools.tool import Context, Kind, Tool, by_name


class Screening(NamedTuple):
    blocked: str = ""
    message: str = ""
    needs_approval: bool = False


def client_tool(declared: ClientTool) -> Tool:
    return Tool(ToolSchema(declared.name, declared.description, portable(declared.parameters or {})), "asks")


def allow_lists(spec: Spec) -> tuple[tuple[str, ...], ...]:
    """A tool must be in each."""
    return tuple(filter(None, (*spec.caps, spec.allowed_tools, spec.profile.allowed_tools if spec.profile else ())))


RuleEffect = Callable[[ToolCall, Any], Effect]
"""What a run's permission rules say of a call with these parsed arguments."""


class Toolbox:
    def __init__(
        self,
        run: Run,
        standing: Mapping[str, Tool],
        call_remote: Callable[[RemoteTool, Context, dict[str, Any]], Awaitable[Any]],
        rule_effect: RuleEffect,
        patience: timedelta,
    ) -> None:
        self.patience = patience
        """How long a person has to answer."""
        self.in_force = run.in_force
        self._spec = run.spec
        self._lists = allow_lists(run.spec)
        self._rule_effect = rule_effect
        self.tools = standing
        if run.spec.client_tools or run.remote_tools:
            remote = (
                Tool(ToolSchema(each.name, each.description, each.parameters), "acts", partial(call_remote, each))
                for each in run.remote_tools
                if each.name in run.in_force
            )
            self.tools = {**standing, **by_name([*map(client_tool, run.spec.client_tools), *remote])}

    @cached_property
    def offered(self) -> tuple[ToolSchema, ...]:
        # Most tools are deferred, and one test tells that of each.
        awake = (
            self.tools
            if self._spec.named_tools
            else [n for n, t in self.tools.items() if not t.deferred or n in self.in_force]
        )
        return tuple(self.tools[name].schema for name in awake if not self._obstacle(name, self.tools[name]))

    def permits(self, name: str) -> bool:
        """Whether the run may have a tool of this name, once it is activated."""
        return self._obstacle(name, self.tools.get(name)) in ("", "tool_not_activated")

    def kind_of(self, call: ToolCall) -> Kind:
        return self.tools[call.name].kind if call.name in self.tools else "reads"

    def screen(self, call: ToolCall) -> Screening:
        tool = self.tools.get(call.name)
        if obstacle := self._obstacle(call.name, tool):
            return Screening(obstacle, f'tool "{call.name}" {EXPLANATIONS[obstacle]}')
        effect = "allow"
        if (self._spec.rules or self._spec.permission_rules) and tool:
            # A call whose arguments cannot be read does nothing but fail.
            with suppress(ToolError):
                effect = self._rule_effect(call, tool.parse(call.arguments))
        if effect == "deny":
            return Screening("permission_rule_denied", "a permission rule of this run denies this call")
        policy = self._spec.permissions.approval
        asked = policy == "all" or (policy == "destructive" and tool is not None and tool.mutating)
        return Screening(needs_approval=asked or effect == "ask")

    def _obstacle(self, name: str, tool: Tool | None) -> str:
        spec = self._spec
        if name in spec.denied_tools:
            return "tool_denied_for_run"
        if spec.profile and name in spec.profile.denied_tools:
            return "profile_capability_denied"
        if tool is not ASK_USER and self._lists and not all(name in each for each in self._lists):
            return "tool_not_in_allowed_tools"
        if tool and tool.needs_network and not spec.permissions.network:
            return "tool_needs_network"
        if tool and tool.deferred and name not in self.in_force and not spec.named_tools:
            return "tool_not_activated"
        return ""


EXPLANATIONS = {
    "tool_denied_for_run": "is denied to this run",
    "tool_not_in_allowed_tools": "is not allowed in this run",
    "profile_capability_denied": "is denied by this run's profile",
    "tool_needs_network": 'needs a run that was started with "permissions": {"network": true}',
    "tool_not_activated": "must first be activated with find_tool",
}
