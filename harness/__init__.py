"""An agent server whose only state is an append-only log."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.cli.daemon import serve_forever as serve_forever
    from harness.client.clients import AsyncClient as AsyncClient
    from harness.client.clients import Client as Client
    from harness.client.exchange import ApiError as ApiError
    from harness.client.exchange import Unreachable as Unreachable
    from harness.embedding import create_app as create_app
    from harness.errors import ToolError as ToolError
    from harness.errors import WorkflowError as WorkflowError
    from harness.settings import Settings as Settings
    from harness.settings import load_settings as load_settings
    from harness.shapes.automation import JobRequest as JobRequest
    from harness.shapes.requests import RunRequest as RunRequest
    from harness.shapes.runs import Event as Event
    from harness.shapes.runs import RunInfo as RunInfo
    from harness.tools.custom import tool as tool
    from harness.tools.tool import Context as Context
    from harness.workflows.agents import AgentResult as AgentResult
    from harness.workflows.context import WorkflowContext as WorkflowContext
    from harness.workflows.workflow import workflow as workflow

_HOMES = {
    name: module
    for module, names in {
        "cli.daemon": "serve_forever",
        "client.clients": "AsyncClient Client",
        "client.exchange": "ApiError Unreachable",
        "embedding": "create_app",
        "errors": "ToolError WorkflowError",
        "settings": "Settings load_settings",
        "shapes.automation": "JobRequest",
        "shapes.requests": "RunRequest",
        "shapes.runs": "Event RunInfo",
        "tools.custom": "tool",
        "tools.tool": "Context",
        "workflows.agents": "AgentResult",
        "workflows.context": "WorkflowContext",
        "workflows.workflow": "workflow",
    }.items()
    for name in names.split()
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # A type checker would take any name for one of these.

    def __getattr__(name):
        """Importing the package loads nothing until a name is used."""
        if name not in _HOMES:
            raise AttributeError(f"module 'harness' has no attribute {name!r}")
        return getattr(import_module(f"harness.{_HOMES[name]}"), name)
