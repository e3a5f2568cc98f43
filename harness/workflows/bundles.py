"""A folder with a `workflow.json`, and either Python or a program."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from harness.agent import validator
from harness.catalog.documents import MAX_FILE_BYTES
from harness.decoding import from_json, read_bytes, text_of
from harness.errors import BadFile
from harness.importing import import_file
from harness.workflows.programs import run_program
from harness.workflows.workflow import Workflow, WorkflowName, workflow

PROGRAM_SECONDS = 300


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    name: WorkflowName
    description: str
    version: Literal[1]
    language: str
    entrypoint: str
    when_to_use: str = ""
    args_schema: dict[str, Any] | None = None
    skill: str = ""
    timeout_seconds: Annotated[float, Meta(ge=0, le=10**9)] = 0


def load_bundle(path: Path) -> Workflow:
    manifest = from_json(text_of(read_bytes(path, MAX_FILE_BYTES)), Manifest)
    schema, folder, entry = manifest.args_schema, path.parent, Path(manifest.entrypoint)
    if schema and (problem := validator.problem(msgspec.json.encode(schema))):
        raise BadFile(f"args_schema: {problem}")
    if entry.is_absolute() or ".." in entry.parts or not entry.name:
        raise BadFile("entrypoint must be a file inside the bundle")
    optional = {"when_to_use": manifest.when_to_use, "args_schema": schema}
    shown = {"name": manifest.name, "description": manifest.description} | {k: v for k, v in optional.items() if v}
    if manifest.language == "python":
        about = {"name": manifest.name, "shown": shown, "args_schema": schema}
        return replace(_python(folder / entry), **about, timeout_seconds=manifest.timeout_seconds or None)  # type: ignore[arg-type]
    for program in (entry, entry.with_suffix(""), Path(manifest.name), Path(folder.name)):
        if (folder / program).is_file() and os.access(folder / program, os.X_OK):
            script, seconds = partial(run_program, folder, str(program)), manifest.timeout_seconds or PROGRAM_SECONDS
            return Workflow(manifest.name, "script", script, shown, args_schema=schema, timeout_seconds=seconds)
    raise BadFile(f'{entry} is not executable; make it so, or build it as "{manifest.name}" in that folder')


def _python(path: Path) -> Workflow:
    try:
        if path.suffix != ".py":
            raise BadFile("a Python entrypoint ends in .py")
        main = getattr(import_file(path), "main", None)
        return main if isinstance(main, Workflow) else workflow("main")(main)  # type: ignore[arg-type]
    except BadFile as error:
        raise BadFile(f"{path.name}, {error}") from error
    except TypeError:
        raise BadFile(f"{path.name} needs an async def main(ctx)") from None
