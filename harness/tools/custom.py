"""The operator's own tools: typed functions in `HARNESS_HOME/tools/*.py`. They run in the server, unconfined."""

import inspect
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints, overload

import msgspec

from harness.errors import BadFile, StartupError
from harness.events.spec import ToolName
from harness.importing import import_file
from harness.tools.tool import Args, Context, Tool, schema_for


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(*, mutating: bool = True, deferred: bool = False) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, *, mutating: bool = True, deferred: bool = False) -> Any:
    """Make a function a tool. Its parameters are the schema, and its docstring the description.

    Unless `mutating` is False, it waits for approval like `bash` and is never run twice.
    A parameter annotated `Context` gets the call's context, with the run's workspace.
    """
    if function is None:
        return partial(tool, mutating=mutating, deferred=deferred)
    name = msgspec.convert(function.__name__, ToolName)
    hints = get_type_hints(function, include_extras=True)
    wants_context, fields = [], []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in hints or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"the parameter {parameter.name} of {name} must be a named one with a type")
        if hints[parameter.name] is Context:
            wants_context.append(parameter.name)
        else:
            default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
            fields.append((parameter.name, hints[parameter.name], default))
    args: Any = msgspec.defstruct(name, fields, bases=(Args,), kw_only=True)

    def call(context: Context, given: Args) -> Any:
        return function(**msgspec.structs.asdict(given), **dict.fromkeys(wants_context, context))

    async def call_async(context: Context, given: Args) -> Any:
        return await call(context, given)

    adapter = call_async if inspect.iscoroutinefunction(function) else call
    return Tool(schema_for(name, function.__doc__, args), "acts" if mutating else "reads", adapter, args, deferred)


def load_tools(folder: Path, taken: Collection[str]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for path in sorted(folder.glob("[!_.]*.py")):
        try:
            module = import_file(path)
        except BadFile as error:
            raise StartupError(f"{path}, {error}") from error
        for found in vars(module).values():
            if isinstance(found, Tool):
                name = found.schema.name
                if name in taken or name.startswith("mcp_") or tools.setdefault(name, found) is not found:
                    raise StartupError(f"{path}: the tool name {name} is taken")
    return list(tools.values())
