"""The tools that look through a tree of files."""

import codecs
import errno
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Annotated, Any, TypeVar

from msgspec import Meta

from harness.errors import ToolError
from harness.tools.patterns import compile_regex, regex_of_glob
from harness.tools.tool import Args, Context, tool
from harness.tools.walking import MAX_DEPTH, MAX_SECONDS, Entry, OutOfTime, prefix_of, walk
from harness.tools.workspace import read_file

T = TypeVar("T")

MAX_RESULTS = 2000
MAX_LINE_BYTES = 500
MAX_SKIPPED = 20
# At worst RE2 runs each instruction of a pattern on each byte, and nothing can stop it within one search.
MAX_INSTRUCTIONS = 50_000
MAX_WORK_AT_ONCE = 200_000_000

Limit = Annotated[int, Meta(ge=1, description=f"At most {MAX_RESULTS}")]
Ignored = Annotated[bool, Meta(description="Also what .gitignore excludes")]
Pattern = Annotated[str, Meta(min_length=1, max_length=4096)]


class LsArgs(Args, frozen=True):
    path: str = "."
    recursive: bool = False
    depth: Annotated[int, Meta(ge=0, description="Levels to list when recursive; 0 for all")] = 0
    include_hidden: bool = False
    max_entries: Limit = 200


class GlobArgs(Args, frozen=True):
    pattern: Pattern
    max_matches: Limit = 500
    include_ignored: Ignored = False

    def paths_for_rules(self) -> list[str]:
        return [self.pattern]


class GrepArgs(Args, frozen=True):
    query: Pattern
    path: str = "."
    regex: bool = False
    literal_text: Annotated[bool, Meta(description="Overrides regex")] = False
    case_sensitive: bool = False
    max_matches: Limit = 200
    include_ignored: Ignored = False


@tool("reads")
def ls(context: Context, args: LsArgs) -> dict[str, Any]:
    """List a folder."""
    depth = (args.depth or MAX_DEPTH) if args.recursive else 1
    paths = (entry.path for entry in walk(context, args.path, depth, hidden=args.include_hidden, ignored=True))
    entries, truncated = _first(args.max_entries, paths)
    return {"path": args.path, "entries": sorted(entries), "truncated": truncated}


@tool("reads")
def glob(context: Context, args: GlobArgs) -> dict[str, Any]:
    """Find paths by pattern, such as src/**/*.{py,md}. Only ** goes into subfolders."""
    # Start at the last folder that the pattern names outright.
    fixed, slash, _ = re.split(r"[*?\[{\\]", args.pattern)[0].rpartition("/")
    start, rest = fixed or slash or ".", args.pattern[len(fixed + slash) :].rstrip("/")
    skip = len(prefix_of(context, start))
    matcher = compile_regex(regex_of_glob(rest))
    paths: Iterable[str] = ()
    if os.path.isdir(os.path.join(context.workspace.root, start)):
        entries = walk(context, start, MAX_DEPTH if "**" in rest else rest.count("/") + 1, ignored=args.include_ignored)
        ending = re.split(r"[*?\]}\\]", rest)[-1].lstrip("/")  # Far quicker to test than the whole pattern.
        candidates = (entry.path for entry in entries if entry.path.endswith(ending))
        paths = (path for path in candidates if matcher.fullmatch(path[skip:].encode()))
    matches, truncated = _first(args.max_matches, paths)
    return {"pattern": args.pattern, "matches": sorted(matches), "truncated": truncated}


@tool("reads")
def grep(context: Context, args: GrepArgs) -> dict[str, Any]:
    """Search the text files under a folder, or one file, for lines that contain the query."""
    literal = args.literal_text or not args.regex
    matcher = compile_regex(args.query, literal=literal, case_sensitive=args.case_sensitive)
    if matcher.programsize > MAX_INSTRUCTIONS:
        raise ToolError("the pattern is too large; use fewer or smaller {n} counts")
    deadline, skipped = time.monotonic() + MAX_SECONDS, list[str]()

    def check_time() -> None:
        if context.stop.done() or time.monotonic() > deadline:
            raise OutOfTime

    files = (entry for entry in walk(context, args.path, MAX_DEPTH, ignored=args.include_ignored) if entry.is_file)
    hits = (hit for file in files for hit in _hits(file.path, _searchable(file, skipped), matcher, check_time))
    matches, truncated = _first(args.max_matches, hits)
    result = {"query": args.query, "matches": matches, "truncated": truncated}
    return result | {"too_large_to_search": skipped[:MAX_SKIPPED]} if skipped else result


def _is_binary(beginning: bytes) -> bool:
    return b"\0" in beginning[:8192]


def _searchable(file: Entry, skipped: list[str]) -> bytes:
    try:
        data = read_file(file.folder, file.name, unless=_is_binary).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        if error.errno == errno.EFBIG:
            skipped.append(file.path)
        return b""
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data


def _search(data: bytes, position: int, matcher: Any, check_time: Callable[[], None]) -> Any:
    """A stretch at a time. Where one ends within a line, the next begins in its middle."""
    stretch = MAX_WORK_AT_ONCE // matcher.programsize
    while not (found := matcher.search(data, position, end := position + stretch)) and end < len(data):
        check_time()
        position = data.rfind(b"\n", position, end) + 1 or position + stretch // 2
    return found


def _hits(path: str, data: bytes, matcher: Any, check_time: Callable[[], None]) -> Iterator[dict[str, Any]]:
    number, counted, position = 1, 0, 0
    while position < len(data) and (found := _search(data, position, matcher, check_time)):
        start = data.rfind(b"\n", 0, found.start()) + 1
        if start == len(data):
            return
        position = data.find(b"\n", found.start()) + 1 or len(data)
        number, counted = number + data.count(b"\n", counted, start), start
        if position - start > MAX_LINE_BYTES:
            start = max(start, found.start() - MAX_LINE_BYTES // 5)
        line = data[start : min(position, start + MAX_LINE_BYTES)].rstrip(b"\n")
        yield {"path": path, "line_number": number, "line": line.decode(errors="replace")}
        check_time()


def _first(limit: int, results: Iterable[T]) -> tuple[list[T], bool]:
    """The first results, and whether there may be more."""
    limit = min(limit, MAX_RESULTS)
    found: list[T] = []
    try:
        found.extend(islice(results, limit + 1))
    except OutOfTime:
        return found, True
    return found[:limit], len(found) > limit
