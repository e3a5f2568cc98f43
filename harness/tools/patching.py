"""The apply_patch tool."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from harness.errors import ToolError
from harness.tools.changes import File, changing, check_held
from harness.tools.files import FileArgs, Version, substitute, uses_crlf
from harness.tools.patches import FilePatch, apply_hunks, parse_patch
from harness.tools.tool import Args, Context, tool

MAX_FILES = 200
# A hunk may have to be looked for in the whole of its file.
MAX_SEARCHED_BYTES = 1 << 30

Occurrence = Annotated[int, Meta(ge=0, description="From 1")]


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    old_text: str
    new_text: str
    replace_all: bool = False
    occurrence: Occurrence = 0


class PatchArgs(Args, frozen=True):
    other_field_names: ClassVar[Mapping[str, str]] = {
        **FileArgs.other_field_names,
        "diff": "patch",
        "unified_diff": "patch",
    }
    patch: Annotated[str, Meta(description="A unified diff, or *** Begin Patch, over any number of files")] = ""
    path: Annotated[str, Meta(description="For find or edits")] = ""
    find: str = ""
    replace: str | None = None
    replace_all: bool = False
    occurrence: Occurrence = 0
    edits: Annotated[tuple[Edit, ...], Meta(max_length=200)] = ()
    expected_version: Version = ""

    def paths_for_rules(self) -> list[str]:
        return _paths(parse_patch(self.patch)) if self.patch else [self.path]


@tool("acts", abandon_on_cancel=False)
def apply_patch(context: Context, args: PatchArgs) -> dict[str, Any]:
    """Change several files with one patch: all of them change, or none. Or make several edits to one path."""
    if (
        sum(map(bool, (args.patch, args.find, args.edits))) != 1
        or not (args.patch or args.path)
        or (args.find and args.replace is None)
    ):
        raise ToolError("give either patch, or path with find and replace, or path with edits")
    if args.patch:
        return _patch(context, parse_patch(args.patch), args.expected_version)
    with changing(context.workspace, [args.path]) as files:
        file = files[args.path]
        file.expect(args.expected_version)
        if args.edits:
            counts = _edit_each(file, args.edits)
        else:
            counts = _edit(file, Edit(args.find, args.replace or "", args.replace_all, args.occurrence))
    return file.report() | counts


def _edit(file: File, edit: Edit) -> dict[str, Any]:
    skip = max(0, edit.occurrence - 1)
    return substitute(file, edit.old_text, edit.new_text, everywhere=edit.replace_all, skip=skip)


def _edit_each(file: File, edits: tuple[Edit, ...]) -> dict[str, Any]:
    replacements, failed = 0, []
    for index, edit in enumerate(edits):
        try:
            replacements += _edit(file, edit)["replacements"]
        except ToolError as error:
            failed.append({"index": index, "error": str(error)})
    if len(failed) == len(edits):
        raise ToolError(f"no edit applies: {failed[0]['error']}")
    applied = len(edits) - len(failed)
    return {"replacements": replacements, "applied_edits": applied, "failed_edits": failed, "partial": bool(failed)}


def _paths(patches: list[FilePatch]) -> list[str]:
    return [path for patch in patches for path in (patch.path, patch.moved_to) if path]


def _patch(context: Context, patches: list[FilePatch], version: str) -> dict[str, Any]:
    if len(patches) > MAX_FILES:
        raise ToolError(f"a patch changes at most {MAX_FILES} files")
    for patch in patches:
        # Links are followed, so removing one would remove the file that it points to.
        if (patch.action == "delete" or patch.moved_to) and os.path.islink(Path(context.workspace.root, patch.path)):
            raise ToolError(f"{patch.path} is a symlink; remove or move it with bash")
    with changing(context.workspace, _paths(patches)) as files:
        if version and len(patches) > 1:
            raise ToolError("expected_version is for a patch of one file")
        files[patches[0].path].expect(version)
        searched = 0
        for patch in patches:
            searched += len(patch.hunks) * len(files[patch.path].content or b"")
            if searched > MAX_SEARCHED_BYTES:
                raise ToolError(f"the patch has too many hunks for a file as large as {patch.path}; split it")
            _apply(patch, files[patch.path], files[patch.moved_to or patch.path])
            check_held(file.content for file in files.values())
    return {"files": [files[p.moved_to or p.path].report() | {"action": p.action} for p in patches]}


def _apply(patch: FilePatch, source: File, target: File) -> None:
    if (patch.action == "add" or target is not source) and target.content is not None:
        raise ToolError(f"{target.path} already exists, so no file was changed")
    old = b"" if patch.action == "add" else source.existing()
    new = apply_hunks(old, patch, b"\r\n" if uses_crlf(old) else b"\n")
    if patch.action == "delete" and patch.hunks and new:
        raise ToolError(f"{source.path} holds more than the patch removes, so no file was changed")
    if not patch.copy:
        source.content = None
    if patch.action != "delete":
        target.content, target.mode = new, source.mode if patch.mode is None else patch.mode
