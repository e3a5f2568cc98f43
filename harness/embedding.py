"""The server as an ASGI application, for a program that serves it by itself."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from litestar.types import ASGIApp

from harness.app import driving, open_services
from harness.errors import HarnessError, StartupError
from harness.http.api import create_api
from harness.http.errors import envelope
from harness.settings import Settings, check_settings, load_settings
from harness.tools.tool import Tool
from harness.workflows.workflow import Workflow


class App:
    def __init__(self, settings: Settings, tools: Sequence[Tool], workflows: Sequence[Workflow]) -> None:
        self._settings = settings
        self._tools = tools
        self._workflows = workflows
        self._api: ASGIApp | None = None

    @asynccontextmanager
    async def lifespan(self, parent: object = None) -> AsyncIterator[None]:
        """Runs are driven inside this. An application that mounts this one must enter it."""
        async with (
            open_services(self._settings, self._workflows, self._tools) as services,
            driving(self._settings, services),
        ):
            self._api = create_api(services, self._settings.own_hosts)
            try:
                yield
            finally:
                self._api = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self._live(receive, send)
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return None
        # The routes know nothing of the path at which they are mounted.
        root, raw = scope.get("root_path", ""), scope.get("raw_path") or scope["path"].encode()
        paths = {"path": scope["path"].removeprefix(root) or "/", "raw_path": raw.removeprefix(root.encode())}
        api = self._api or envelope(HarnessError("shutting_down", "the application is outside its lifespan"))
        return await api(scope | paths | {"root_path": ""}, receive, send)

    async def _live(self, receive: Any, send: Any) -> None:
        await receive()
        phase = "startup"
        try:
            async with self.lifespan():
                await send({"type": "lifespan.startup.complete"})
                phase = "shutdown"
                await receive()
        except Exception as error:
            await send({"type": f"lifespan.{phase}.failed", "message": str(error)})
        else:
            await send({"type": "lifespan.shutdown.complete"})


def create_app(
    settings: Settings | None = None, *, tools: Sequence[Tool] = (), workflows: Sequence[Workflow] = ()
) -> App:
    """With no settings, it goes by the environment and config.toml, as `harnessd` does."""
    check_settings(settings := settings or load_settings())
    for given, kind, decorator in ((tools, Tool, "tool"), (workflows, Workflow, "workflow")):
        if not all(isinstance(each, kind) for each in given):
            raise StartupError(f"each of {decorator}s must be decorated with @harness.{decorator}")
    return App(settings, tools, workflows)
