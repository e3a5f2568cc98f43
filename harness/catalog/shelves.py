"""The folders that skills and profiles are read from."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from harness.catalog.documents import MAX_FILE_BYTES
from harness.decoding import read_bytes, text_of
from harness.errors import BadFile, ToolError
from harness.tools.places import Places
from harness.tools.sandbox.spawn import Sandbox
from harness.tools.workspace import CONFINED, Workspace

MAX_ENTRIES = 500
IN_A_WORKSPACE = (".harness", ".go-harness")


class Shelf(NamedTuple):
    folder: str
    in_project: bool
    guard: Workspace | None
    """Where runs can write the folder, links may not lead out of their workspace."""

    def names(self) -> list[str]:
        with _as_bad_file():
            names = self.guard.names_in(self.folder) if self.guard else os.listdir(self.folder)
        if len(names) > MAX_ENTRIES:
            raise BadFile(f"it has more than {MAX_ENTRIES} entries")
        return sorted(name for name in names if name.isprintable() and not name.startswith("."))

    def text(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        with _as_bad_file():
            data = self.guard.read(path, MAX_FILE_BYTES) if self.guard else read_bytes(Path(path), MAX_FILE_BYTES)
        return text_of(data)


@dataclass(frozen=True)
class Shelves:
    places: Places
    sandbox: Sandbox
    skills: Sequence[Path] = ()
    profiles: Sequence[Path] = ()

    def of(self, kind: Literal["skills", "profiles"], workspace: str) -> list[Shelf]:
        """Those that exist. An earlier one's entry hides a later one's."""
        own = (f"{workspace}/{name}/{kind}" for name in IN_A_WORKSPACE)
        shelves = [Shelf(folder, True, self._guard(workspace)) for folder in own if os.access(folder, os.F_OK)]
        for folder in self.skills if kind == "skills" else self.profiles:
            if os.access(folder, os.F_OK):
                holder = self.places.workspace_holding(folder)
                shelves.append(Shelf(str(folder), False, self._guard(str(holder)) if holder else None))
        return shelves

    def _guard(self, root: str) -> Workspace:
        return Workspace(root, root, CONFINED, self.sandbox)


@contextmanager
def noting(problems: list[str], where: str) -> Iterator[None]:
    """One broken file hides no other."""
    try:
        yield
    except BadFile as error:
        problems.append(f"{where}: {error}")


@contextmanager
def _as_bad_file() -> Iterator[None]:
    try:
        yield
    except (OSError, ToolError) as error:
        raise BadFile(getattr(error, "strerror", "") or str(error)) from error
