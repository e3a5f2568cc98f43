"""Reading a patch as models write it, a unified diff or `*** Begin Patch`, and applying its hunks.

Models miscount lines, so a hunk is placed by its text; a line number only picks among equal places.
"""

import codecs
import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

from harness.errors import ToolError

Action = Literal["add", "update", "delete"]

FILE_MARKER = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)")
RANGE = re.compile(r"@@ -(\d{1,9})(?:,(\d+))? \+\d+(?:,\d+)? @@")
GIT_MODE = re.compile(r"(new file|deleted file|old|new) mode ([0-7]{6})")
GIT_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
GIT_REMARK = re.compile(r"index |(dis)?similarity index |```")
LOOSENINGS: tuple[Callable[[bytes], bytes], ...] = (lambda line: line.rstrip(b"\r\n"), bytes.rstrip)
MAX_LINES = 1_000_000


@dataclass
class Hunk:
    lines: list[str] = field(default_factory=list)
    """Each begins with a space, a plus or a minus."""
    near: int | None = None
    """How many lines the patch says come before it."""
    after: str = ""
    """A line that comes before it."""
    at_end: bool = False
    final_newline: bool | None = None


@dataclass
class FilePatch:
    action: Action
    path: str
    moved_to: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    copy: bool = False
    """The source of `moved_to` stays."""
    mode: int | None = None


def parse_patch(text: str) -> list[FilePatch]:
    lines = text.replace("\r\n", "\n").strip("\n").split("\n")
    marked = any(FILE_MARKER.match(line) for line in lines)
    patches = _parse_marked(lines) if marked else _parse_unified(lines)
    if not patches:
        raise ToolError("the patch names no file: give a unified diff, or *** Begin Patch")
    for patch in patches:
        for hunk in patch.hunks:
            # Blank lines between hunks are not context.
            while hunk.lines and not hunk.lines[-1]:
                hunk.lines.pop()
        patch.hunks = [hunk for hunk in patch.hunks if hunk.lines or hunk.after]
        if patch.action == "update" and not patch.hunks and not patch.moved_to and patch.mode is None:
            raise ToolError(f"the patch has no hunk for {patch.path}")
    return patches


def _parse_marked(lines: list[str]) -> list[FilePatch]:
    patches: list[FilePatch] = []
    for line in lines:
        if found := FILE_MARKER.match(line):
            actions: dict[str, Action] = {"Add": "add", "Update": "update", "Delete": "delete"}
            patches.append(FilePatch(actions[found[1]], found[2].strip(), hunks=[Hunk()]))
        elif not patches or line.startswith(("*** End Patch", "*** Begin Patch", "```")):
            continue
        elif line.startswith("*** Move to: "):
            patches[-1].moved_to = line.removeprefix("*** Move to: ").strip()
        elif line.startswith("*** End of File"):
            patches[-1].hunks[-1].at_end = True
        elif line.startswith("@@"):
            patches[-1].hunks.append(
                _hunk_at(line) if RANGE.match(line) else Hunk(after=line[2:].removesuffix("@@").strip())
            )
        else:
            _add_line(patches[-1].hunks[-1], line)
    return patches


def _parse_unified(lines: list[str]) -> list[FilePatch]:
    """Each file's section is either understood or refused."""
    patches: list[FilePatch] = []
    in_git_header = False
    index = 0
    while index < len(lines):
        line, (second, third) = lines[index], [*lines[index + 1 : index + 3], "", ""][:2]
        in_hunk = bool(patches and patches[-1].hunks)
        if line.startswith("diff --git "):
            patches.append(FilePatch("update", _same_name_twice(line.removeprefix("diff --git "))))
            in_git_header = True
        elif line.startswith("--- ") and second.startswith("+++ ") and (third.startswith("@@") or not in_hunk):
            if not in_git_header:
                patches.append(_file_patch(line, second))
            in_git_header, index = False, index + 1
        elif line.startswith(("Binary files ", "GIT binary patch")):
            raise ToolError("a patch cannot change a binary file; use bash")
        elif in_git_header:
            _read_git_header(patches[-1], line)
        elif patches and line.startswith("@@"):
            patches[-1].hunks.append(_hunk_at(line))
        elif patches and not line.startswith(("diff ", "index ", "```")):
            patches[-1].hunks = patches[-1].hunks or [Hunk()]
            _add_line(patches[-1].hunks[-1], line)
        index += 1
    return patches


def _read_git_header(patch: FilePatch, line: str) -> None:
    if found := GIT_MODE.fullmatch(line):
        if not found[2].startswith("100"):
            raise ToolError(f"a patch cannot change a symlink or submodule, such as {patch.path}; use bash")
        actions: dict[str, Action] = {"new file": "add", "deleted file": "delete"}
        patch.action, patch.mode = actions.get(found[1], patch.action), int(found[2], 8) & 0o777
    elif found := GIT_MOVE.fullmatch(line):
        patch.copy = found[1] == "copy"
        setattr(patch, "path" if found[2] == "from" else "moved_to", _unquoted(found[3]))
    elif line.strip() and not GIT_REMARK.match(line):
        raise ToolError(f"the patch for {patch.path} lacks its --- and +++ lines before: {line[:100]}")


def _unquoted(name: str) -> str:
    """Git writes a name with unusual characters as a C string of its bytes."""
    if not name.startswith('"'):
        return name
    try:
        return name.strip('"').encode().decode("unicode_escape").encode("latin-1").decode()
    except UnicodeError:
        raise ToolError(f"cannot read the name {name}") from None


def _same_name_twice(names: str) -> str:
    """Of a rename this is nonsense, but then the lines after it give the names."""
    half = len(names) // 2
    old, new = names[:half], names[half + 1 :]
    return "" if old.count('"') == 1 else _unquoted(old) if old == new else _unquoted(old).partition("/")[2]


def _file_patch(old_header: str, new_header: str) -> FilePatch:
    old, new = (_unquoted(header[4:].partition("\t")[0].strip()) for header in (old_header, new_header))
    if new == "/dev/null":
        return FilePatch("delete", old.removeprefix("a/"))
    # Two different names are two versions of one file, as in `diff file.orig file`; only git says "rename".
    return FilePatch("add" if old == "/dev/null" else "update", new if old == new else new.removeprefix("b/"))


def _hunk_at(header: str) -> Hunk:
    found = RANGE.match(header)
    return Hunk(near=max(0, int(found[1]) - (found[2] != "0")) if found else None)


def _add_line(hunk: Hunk, line: str) -> None:
    if line.startswith("\\") and hunk.lines:
        # "No newline at end of file": after a removed line, it says that the new text has one.
        hunk.final_newline = hunk.lines[-1].startswith("-")
    elif not line or line[0] in " +-":
        hunk.lines.append(line)
    else:
        raise ToolError(f"a line of a hunk must begin with a space, + or -: {line[:100]}")


def apply_hunks(data: bytes, patch: FilePatch, newline: bytes) -> bytes:
    if not patch.hunks:
        return data
    if data.count(b"\n") > MAX_LINES:
        raise ToolError(f"{patch.path} has more than {MAX_LINES} lines; change it with edit or bash")
    mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
    final_newline = not data or data.endswith(b"\n")
    lines = re.findall(rb"[^\n]*\n", data[len(mark) :] + (b"" if final_newline else newline))
    finder = _Finder(lines)
    result: list[bytes] = []
    position = 0
    for number, hunk in enumerate(patch.hunks, 1):
        start = finder.place(hunk, position)
        if start is None:
            raise ToolError(f"hunk {number} does not match {patch.path}, so no file was changed; read it again")
        result += lines[position:start]
        position = start
        for line in hunk.lines:
            if line.startswith("+"):
                result.append(line[1:].encode() + newline)
                continue
            if not line.startswith("-"):
                result.append(lines[position])
            position += 1
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    text = mark + b"".join(result + lines[position:])
    return text if final_newline else text.removesuffix(newline)


class _Finder:
    """Searches the file as one string, so that long or repetitive hunks take linear time."""

    def __init__(self, lines: list[bytes]) -> None:
        self._lines = lines
        self._forms: dict[Callable[[bytes], bytes], tuple[bytes, list[int]]] = {}

    def place(self, hunk: Hunk, position: int) -> int | None:
        if hunk.after:
            anchor = self._anchor(hunk.after.encode(), position)
            if anchor is None:
                return None
            position = anchor
        old = [line[1:].encode() for line in hunk.lines if not line.startswith("+")]
        end = len(self._lines)
        if not old:
            return (
                min(end, position + 1)
                if hunk.after
                else max(position, min(end, end if hunk.near is None else hunk.near))
            )
        near = end if hunk.at_end else hunk.near or position
        places = (self._find(loosen, old, position, near) for loosen in LOOSENINGS)
        return next((place for place in places if place is not None), None)

    def _anchor(self, start: bytes, position: int) -> int | None:
        """The next line that begins so. If it has been passed, this is a second hunk under it."""
        exact = self._find(bytes.strip, [start], position, position)
        text, offsets = self._forms[bytes.strip]
        if exact is not None:
            return exact
        if (found := text.find(b"\n" + start, offsets[position])) >= 0:
            return bisect_left(offsets, found)
        return position if b"\n" + start in text else None

    def _find(self, loosen: Callable[[bytes], bytes], old: list[bytes], position: int, near: int) -> int | None:
        if loosen not in self._forms:
            loose = list(map(loosen, self._lines))
            offsets = list(accumulate((len(line) + 1 for line in loose), initial=0))
            self._forms[loosen] = b"\n".join([b"", *loose, b""]), offsets
        text, offsets = self._forms[loosen]
        wanted = b"\n".join([b"", *map(loosen, old), b""])
        pivot = offsets[max(position, min(near, len(self._lines)))]
        found = [text.find(wanted, pivot), _last(text, wanted, offsets[position], pivot + len(wanted))]
        places = [bisect_left(offsets, offset) for offset in found if offset >= 0]
        return min(places, key=lambda place: abs(place - near), default=None)


def _last(text: bytes, wanted: bytes, start: int, end: int) -> int:
    """As `rfind`, which unlike `find` can take time by the product of the two lengths."""
    found = text[start:end][::-1].find(wanted[::-1])
    return found if found < 0 else min(end, len(text)) - found - len(wanted)
