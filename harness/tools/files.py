"""The tools that read and change one file."""

import codecs
import io
from collections.abc import Iterator, Mapping
from hashlib import sha256
from itertools import islice
from typing import Annotated, Any, ClassVar

import msgspec
import yaml
from msgspec import Meta

from harness.errors import ToolError
from harness.tools.changes import File, changing, version_of
from harness.tools.tool import Args, Context, Refusal, tool
from harness.tools.workspace import MAX_FILE_BYTES

MAX_LINES_READ = 50_000
MAX_CANDIDATES = 100_000
MAX_YAML_DEPTH = 200
MAX_CHECKED_YAML = 256 * 1024

FilePath = Annotated[str, Meta(min_length=1, description="Relative to the workspace")]
Version = Annotated[str, Meta(description="Refuse unless the file still has this version, from read")]
LineHash = Annotated[str, Meta(description="From read with hash_lines; picks among several matches")]


class FileArgs(Args, frozen=True):
    other_field_names: ClassVar[Mapping[str, str]] = {"file_path": "path"}
    path: FilePath


class ReadArgs(FileArgs, frozen=True):
    max_bytes: Annotated[int, Meta(ge=1, le=1 << 20)] = 16_384
    offset: Annotated[int, Meta(ge=0, description="Lines to skip")] = 0
    limit: Annotated[int, Meta(ge=0, description="Most lines to return; 0 for no limit")] = 0
    hash_lines: bool = False


class WriteArgs(FileArgs, frozen=True):
    other_field_names: ClassVar[Mapping[str, str]] = {
        **FileArgs.other_field_names,
        **dict.fromkeys(["new_text", "new_string", "text"], "content"),
    }
    content: str
    append: bool = False
    expected_version: Version = ""


class EditArgs(FileArgs, frozen=True):
    old_text: Annotated[str, Meta(min_length=1)]
    new_text: str
    replace_all: bool = False
    expected_version: Version = ""
    start_line_hash: LineHash = ""
    end_line_hash: LineHash = ""


def line_hash(line: bytes) -> str:
    return sha256(line.removeprefix(codecs.BOM_UTF8).rstrip()).hexdigest()[:12]


@tool("reads")
def read(context: Context, args: ReadArgs) -> dict[str, Any]:
    """Read a text file. If the result is truncated, call again with its next_offset as offset."""
    data = context.workspace.read(args.path)
    file = io.BytesIO(data.removeprefix(codecs.BOM_UTF8))
    for _ in islice(file, min(args.offset, len(data))):
        pass
    window = file.read(args.max_bytes)
    more = bool(file.read(1))
    if more:
        window = window[: window.rfind(b"\n") + 1] or window
    lines = list(islice(io.BytesIO(window), min(args.limit or MAX_LINES_READ, MAX_LINES_READ)))
    shown = b"".join(lines)
    truncated = more or len(shown) < len(window)
    numbered = list(enumerate(lines, args.offset + 1))
    if args.hash_lines:
        shown = b"".join(f"[{line_hash(line)}] {number}→".encode() + line for number, line in numbered)
    result = {"path": args.path, "content": _text(shown), "truncated": truncated, "version": version_of(data)}
    if truncated:
        result["next_offset"] = args.offset + len(lines)
        if not lines[-1].endswith(b"\n"):
            result["warning"] = "this line is longer than max_bytes; raise that to see the rest of it"
    if args.offset or args.limit:
        result["lines"] = [{"line_number": n, "text": _text(line).rstrip("\r\n")} for n, line in numbered]
    return result


@tool("acts", abandon_on_cancel=False)
def write(context: Context, args: WriteArgs) -> dict[str, Any]:
    """Create a file and its parent folders, replace it, or append to it."""
    content = args.content.encode()
    if not args.append:
        _refuse_broken_syntax(args.path, args.content)
    with changing(context.workspace, [args.path]) as files:
        file = files[args.path]
        file.expect(args.expected_version)
        file.content = (file.before or b"") + content if args.append else content
    return file.report() | {"bytes_written": len(content), "appended": args.append}


@tool("acts", abandon_on_cancel=False)
def edit(context: Context, args: EditArgs) -> dict[str, Any]:
    """Replace the first occurrence of old_text in a file, or all of them. It must match exactly."""
    with changing(context.workspace, [args.path]) as files:
        file = files[args.path]
        file.expect(args.expected_version)
        hashes = args.start_line_hash, args.end_line_hash
        counts = substitute(file, args.old_text, args.new_text, everywhere=args.replace_all, hashes=hashes)
    return file.report() | counts


def substitute(
    file: File, old_text: str, new_text: str, *, everywhere: bool, skip: int = 0, hashes: tuple[str, str] = ("", "")
) -> dict[str, int]:
    """Replace text in the file's content, and leave every other byte as it is."""
    data, old, new = file.existing(), old_text.encode(), new_text.encode()
    if (uses_crlf(data) or old not in data) and _crlf(old) in data:
        old, new = _crlf(old), _crlf(new)
    matches = data.count(old)
    if not old or matches <= skip:
        raise ToolError(f"the text to replace was not found in {file.path}" + (" that often" if matches else ""))
    if everywhere:
        if len(data) + matches * (len(new) - len(old)) > MAX_FILE_BYTES:
            raise ToolError(f"{file.path} would be larger than {MAX_FILE_BYTES >> 20} MiB")
        file.content = data.replace(old, new)
        return {"replacements": matches}
    for start in islice(_starts(data, old, one_a_line=any(hashes)), min(skip, MAX_CANDIDATES), MAX_CANDIDATES):
        end = start + len(old)
        if _line_has(hashes[0], data, start) and _line_has(hashes[1], data, end - 1):
            file.content = data[:start] + new + data[end:]
            return {"replacements": 1} | ({"other_matches": matches - 1} if matches > 1 else {})
    raise ToolError(f"no match in {file.path} is on lines with those hashes; read it again")


def uses_crlf(data: bytes) -> bool:
    return data.count(b"\r\n") * 2 > data.count(b"\n")


def _crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def _starts(data: bytes, text: bytes, *, one_a_line: bool) -> Iterator[int]:
    position = 0
    while (start := data.find(text, position)) >= 0:
        yield start
        position = (data.find(b"\n", start) + 1 or len(data)) if one_a_line else start + len(text)


def _line_has(wanted_hash: str, data: bytes, at: int) -> bool:
    start, end = data.rfind(b"\n", 0, at) + 1, data.find(b"\n", at) + 1 or len(data)
    return not wanted_hash or wanted_hash == line_hash(data[start:end])


def _refuse_broken_syntax(path: str, content: str) -> None:
    try:
        if path.lower().endswith(".json"):
            msgspec.json.decode(content.removeprefix("\ufeff"), type=msgspec.Raw)
        elif path.lower().endswith((".yaml", ".yml")) and len(content) <= MAX_CHECKED_YAML:
            _parse_yaml(content)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refusal("invalid_json", path=path, message=str(error)) from error
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise Refusal("invalid_yaml", path=path, message=str(error)) from error


def _parse_yaml(content: str) -> None:
    """Without building the values, so that aliases and custom tags cost nothing."""
    depth = 0
    for event in yaml.parse(content, Loader=yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_YAML_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_YAML_DEPTH} deep")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
