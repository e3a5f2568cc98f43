"""Finding workflows, networks and recipes at the start. One broken file hides no other."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from harness.catalog.documents import MAX_FILE_BYTES, from_yaml
from harness.decoding import read_bytes, text_of
from harness.errors import BadFile
from harness.events.workflow import Dialect
from harness.importing import import_file
from harness.tools.places import Places
from harness.workflows.bundles import load_bundle
from harness.workflows.context import WorkflowContext
from harness.workflows.definitions import load_definition, load_network
from harness.workflows.recipes import load_recipe
from harness.workflows.workflow import Registry, Workflow, workflow

logger = logging.getLogger(__name__)

FROM_YAML: dict[Dialect, tuple[str, Callable[[Any, Collection[str]], Workflow]]] = {
    "definition": ("workflows", load_definition),
    "network": ("networks", load_network),
    "recipe": ("recipes", load_recipe),
}

Folders = Mapping[str, Sequence[Path]]
Source = tuple[Dialect, Path, str, Callable[[], Iterable[Workflow]]]


@workflow(
    "ux-feedback-check", when_to_use="Use to validate workflow discovery, run, feedback, SSE, and result handling."
)
async def ux_feedback_check(ctx: WorkflowContext[dict[str, Any]]) -> dict[str, Any]:
    """Workflow UX smoke that emits phase, log, finding feedback, and returns args."""
    ctx.phase("Check")
    ctx.log("The workflow has started.")
    ctx.feedback("finding", "Feedback reaches the stream.", ctx.args)
    return {"ok": True, "args": ctx.args}


def load_workflows(
    registry: Registry, given: Sequence[Workflow], folders: Folders, tools: Collection[str], places: Places
) -> None:
    found = registry.workflows
    found |= {(each.dialect, each.name): each for each in given}
    for dialect, path, name, load in _sources(folders, tools):
        try:
            if dialect == "script" and (holder := places.workspace_holding(path.resolve())):
                raise BadFile(f"it is code, and runs can change it; move it out of the workspace {holder.name}")
            if taken := [each.name for each in load() if found.setdefault((dialect, each.name), each) is not each]:
                raise BadFile(f'the name "{taken[0]}" is taken')
        except (BadFile, OSError) as error:
            registry.problems.append((dialect, problem := f"{name}: {getattr(error, 'strerror', '') or error}"))
            logger.error("not loaded: %s", problem)
    found.setdefault(("script", ux_feedback_check.name), ux_feedback_check)


def _sources(folders: Folders, tools: Collection[str]) -> Iterator[Source]:
    for folder in folders["workflows"]:
        for path in sorted(folder.glob("[!_.]*.py")):
            yield "script", path, path.name, partial(_in_module, path)
        for path in sorted(folder.glob("[!_.]*/workflow.json")):
            yield "script", path, f"{path.parent.name}/{path.name}", partial(_in_bundle, path)
    for dialect, (kind, load) in FROM_YAML.items():
        for folder in folders[kind]:
            for path in sorted(folder.glob("[!_.]*")):
                if path.suffix.lower() in (".yaml", ".yml"):
                    yield dialect, path, path.name, partial(_in_yaml, path, load, tools)


def _in_module(path: Path) -> list[Workflow]:
    return [each for each in vars(import_file(path)).values() if isinstance(each, Workflow)]


def _in_bundle(path: Path) -> list[Workflow]:
    return [load_bundle(path)]


def _in_yaml(path: Path, load: Callable[[Any, Collection[str]], Workflow], tools: Collection[str]) -> list[Workflow]:
    return [load(from_yaml(text_of(read_bytes(path, MAX_FILE_BYTES))), tools)]
