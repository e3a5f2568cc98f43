"""Matching a script's calls with those that it made before.

A call is known by its slot, which is its branch and its place there, and by a digest of what it asks.
A recorded call still counts only if it began after all that it follows had finished. So a call that
runs anew takes with it the rest of its branch, and whatever follows the join.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from harness.events import workflow as wf
from harness.events.fact import Fact

NOW = math.inf
"""The horizon after a call of this pass, which is later than all that is recorded."""


@dataclass(slots=True)
class Branch:
    phase: str
    path: str = ""
    horizon: float = -1
    """The seq at which the last of the calls that it follows finished."""
    tokens: int = 0
    place: int = 0
    busy: bool = False
    told: Counter[str] = field(default_factory=Counter)

    def next_slot(self) -> str:
        self.place += 1
        self.told.clear()
        return f"{self.path}{self.place}"

    def fork(self, name: str) -> "Branch":
        return Branch(self.phase, f"{name}/", self.horizon, self.tokens)

    def join(self, forks: Sequence["Branch"]) -> None:
        self.horizon = max([self.horizon, *(each.horizon for each in forks)])
        self.tokens += sum(each.tokens - self.tokens for each in forks)


BRANCH: ContextVar[Branch] = ContextVar("branch")


@dataclass(slots=True)
class Entry:
    began: wf.Began
    began_at: int
    finished: wf.Finished | None = None
    finished_at: int = 0


class Diverged(Exception): ...


def name_of_call(began: wf.Began) -> str:
    return next(str(getattr(began, each)) for each in ("step_id", "label", "call_id") if hasattr(began, each))


class Ledger:
    def __init__(self, events: Sequence[Fact], has_completed: Callable[[str], bool]) -> None:
        self._args = {seq: event.args for seq, event in enumerate(events) if isinstance(event, wf.Started)}
        self.attempts = list(self._args)
        self._marks = {event.mark: seq for seq, event in enumerate(events) if isinstance(event, wf.Progress)}
        entries: dict[str, Entry] = {}
        for seq, event in enumerate(events):
            if isinstance(event, wf.Began):
                entries[event.slot] = Entry(event, seq)
            elif isinstance(event, wf.Finished):
                entries[event.slot].finished, entries[event.slot].finished_at = event, seq

        def stands(entry: Entry) -> bool:
            """A resume tries again whatever failed or was cut off before it. A restart does not."""
            if max(entry.began_at, entry.finished_at) > self.attempts[-1]:
                return True
            return bool(entry.finished.result) if entry.finished else has_completed(getattr(entry.began, "run_id", ""))

        self._entries = {slot: entry for slot, entry in entries.items() if stands(entry)}

    def recall(self, slot: str, digest: str, horizon: float) -> Entry | None:
        """Raises `Diverged` where running anew would repeat what this same attempt has done."""
        entry = self._entries.pop(slot, None)
        if entry and entry.began.digest == digest and entry.began_at > horizon:
            return entry
        if entry and entry.began_at > self.attempts[-1]:
            raise Diverged(
                f'after a restart the script did not call "{name_of_call(entry.began)}" as it had before. Its code '
                "has changed, or it depends on timing or order. A resume runs what differs anew"
            )
        return None

    def was_told(self, mark: str, horizon: float) -> bool:
        return self._marks.get(mark, -1) > horizon

    def forks_of(self, path: str) -> dict[str, int]:
        """The recorded forks of a branch, by name, each with the seq at which its first call began."""
        forks: dict[str, int] = {}
        for slot, entry in self._entries.copy().items():  # Scripts on other threads recall meanwhile.
            if slot.startswith(path):
                name = path + slot.removeprefix(path).partition("/")[0]
                forks[name] = min(entry.began_at, forks.get(name, entry.began_at))
        return forks

    def had_other_args(self, attempt: int) -> bool:
        return self._args[attempt] != self._args[self.attempts[-1]]

    def attempt_of(self, seq: float) -> int:
        """The seq at which the attempt with this event began."""
        return max((start for start in self.attempts if start <= seq), default=-1)
