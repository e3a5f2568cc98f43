"""A long conversation's history as its last run left it, read and encoded. It is only a cache of the log."""

from itertools import dropwhile
from typing import NamedTuple

from harness.events.conversation import conversation_stream
from harness.events.fact import Stream
from harness.events.log import Log
from harness.projections.transcript import Transcript
from harness.providers.model import Prompt

FEWEST_MESSAGES = 10
MOST_QUEUED = 32
MOST_BYTES = 64 << 20


class Kept(NamedTuple):
    left_by: str
    size: int
    transcript: Transcript
    prompt: Prompt


class Histories:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, str], Kept] = {}
        self._bytes = 0

    def keep(self, run: Stream, transcript: Transcript, prompt: Prompt) -> None:
        if len(transcript.messages) >= FEWEST_MESSAGES and run.conversation != run.name:
            transcript.digest()  # It brings the size up to date.
            self.forget(run)
            size = 2 * transcript.size  # The messages, and their encoding in the prompt.
            self._kept[run.tenant, run.conversation] = Kept(run.name, size, transcript, prompt)
            self._bytes += size
            while self._bytes > MOST_BYTES:
                self._bytes -= self._kept.pop(next(iter(self._kept))).size

    def take(self, log: Log, run: Stream) -> tuple[Transcript, Prompt] | None:
        """Only if this run joined straight after that one, and nothing but other runs has come since."""
        if not (kept := self._kept.get((run.tenant, run.conversation))):
            return None
        self.forget(run)
        head = log.read.head(conversation := conversation_stream(run.tenant, run.conversation))
        joined = [
            getattr(record.event, "run_id", "") for record in log.read.page(conversation, max(0, head - MOST_QUEUED))
        ]
        since = list(dropwhile(lambda name: name != kept.left_by, joined))
        return (kept.transcript, kept.prompt) if since[1:2] == [run.name] and all(since) else None

    def forget(self, run: Stream) -> None:
        if kept := self._kept.pop((run.tenant, run.conversation), None):
            self._bytes -= kept.size
