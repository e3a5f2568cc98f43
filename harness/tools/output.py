"""Keeping a bounded part of an output of any length."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

from harness.tools.tool import Outcome, success
from harness.tools.workspace import MAX_FILE_BYTES, Workspace

KEPT_BYTES = 30 * 1024
MAX_STREAMED_LINES = 1000


class Capture:
    """The head and tail of an output. Once there is more, it all goes to a file that the workspace can read."""

    def __init__(self, workspace: Workspace | None, kept: int = KEPT_BYTES) -> None:
        self._workspace = workspace
        self._kept = kept
        self._head = self._tail = b""
        self._file: BinaryIO | None = None
        self._path = ""
        self.total = 0

    @property
    def truncated(self) -> bool:
        return self.total > self._kept

    def add(self, data: bytes) -> None:
        with suppress(OSError):  # A full disk costs the file, not the call.
            if self._workspace and self.total <= self._kept < self.total + len(data):
                self._path, self._file = self._workspace.scratch_file()
                self._file.write(self._head + self._tail)
            if self._file and self.total < MAX_FILE_BYTES:
                self._file.write(data[: MAX_FILE_BYTES - self.total])
        room = self._kept // 2 - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-self._kept // 2 :]
        self.total += len(data)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def text(self) -> str:
        gap = ""
        if self.truncated:
            part = "all" if self.total <= MAX_FILE_BYTES else f"the first {MAX_FILE_BYTES >> 20} MiB"
            saved = f"; {part} of it is in {self._path}" if self._path else ""
            gap = f"\n[... {self.total - self._kept} bytes left out{saved} ...]\n"
        return (self._head + gap.encode() + self._tail).decode(errors="replace")


class LiveCapture(Capture):
    """Also shows the first lines as they come. The bounds keep a noisy command out of the log."""

    def __init__(self, workspace: Workspace, show: Callable[[str], None]) -> None:
        super().__init__(workspace)
        self._show = show
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._lines_left = MAX_STREAMED_LINES

    def add(self, data: bytes) -> None:
        if self.total < KEPT_BYTES:
            lines = self._decode(data[: KEPT_BYTES - self.total]).splitlines(keepends=True)
            for line in lines[: self._lines_left]:
                self._lines_left -= 1
                self._show(line)
        super().add(data)


def result_cap(window: int) -> int:
    """In characters: an eighth of the model's window, so that one call cannot fill it."""
    return max(2000, window // 2)


def clipped(outcome: Outcome, window: int, saved_in: str = "") -> Outcome:
    text, half = outcome.output, result_cap(window) // 2
    if len(text) <= 2 * half:
        return outcome
    kept = f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"
    result = {"truncated": True, "output": kept} | ({"saved_in": saved_in} if saved_in else {})
    return Outcome(success(result).output, outcome.error[:half])


def fit(outcome: Outcome, window: int, workspace: Workspace) -> Outcome:
    """Clip a result, and save the whole of it where the run can read it."""
    path = ""
    if len(outcome.output) > result_cap(window):
        with suppress(OSError):
            path, file = workspace.scratch_file()
            with file:
                file.write(outcome.output.encode()[:MAX_FILE_BYTES])
    return clipped(outcome, window, path)
