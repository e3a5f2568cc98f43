"""A run as JSON lines: `{ts, seq, type, data}`, with what SSE leaves out under `private`.

The first line also has, under `harness`, the history that the run began with, so a file replays alone.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct
from sqlite_utils import Database

from harness import clock
from harness.agent.actions import CUT_SHORT
from harness.agent.replay.foreign import events_of_foreign
from harness.decoding import decode_json, text_of
from harness.errors import BadFile, HarnessError
from harness.events import run as ev
from harness.events.codec import TYPES, name_of
from harness.events.fact import DEFAULT_TENANT, Record, Stream
from harness.events.messages import History
from harness.events.reader import Reader
from harness.projections.transcript import transcript_of

FORMAT = 1
MAX_BYTES = 256 << 20
MAX_EVENTS = 2_000_000
# Our own lines hold, a few levels down, JSON that was as deep as a client may send.
MAX_DEPTH = 120
ONE_START = "a rollout has one run.started, on its first line"
KINDS = {name: kind for kind, name in TYPES.items() if issubclass(kind, ev.RunFact)}


class BadRollout(Exception): ...


class Header(Struct, frozen=True):
    format: int
    run_id: str
    history: History


class Line(Struct, frozen=True, omit_defaults=True):
    type: str
    ts: str = ""
    seq: int | None = None
    data: dict[str, Any] | None = None
    private: dict[str, Any] | None = None
    harness: Header | None = None


class Rollout(Struct, frozen=True):
    run_id: str
    """Empty for a recording of the Go server's, which has no digests and no exact messages."""
    history: History
    events: list[ev.RunFact]
    """Without the deltas. The first is `run.started`."""
    lines: int
    gaps: list[str]

    @property
    def started(self) -> ev.RunStarted:
        started = self.events[0]
        assert isinstance(started, ev.RunStarted)
        return started

    @property
    def last_step(self) -> int:
        return max(event.step for event in self.events if not isinstance(event, ev.TurnsExhausted))

    @property
    def outcome(self) -> str:
        last = self.events[-1]
        return name_of(last).removeprefix("run.") if isinstance(last, ev.RunEnded) else "unknown"


def export(db: Database, run: Stream) -> bytes:
    lines = []
    with db.atomic():
        for record in Reader(db.conn).records(run):
            line = _line(record)
            if record.seq == 0:
                line["data"]["tenant_id"] = run.tenant
                line["harness"] = Header(FORMAT, run.name, transcript_of(db, run).history(CUT_SHORT.output))
            lines.append(msgspec.json.encode(line) + b"\n")
    if not lines:
        raise HarnessError("not_found", f'run "{run.name}" not found')
    return b"".join(lines)


def _line(record: Record) -> dict[str, Any]:
    data = msgspec.json.decode(record.data, type=dict[str, msgspec.Raw])
    private = {name: data.pop(name) for name in record.event.private if name in data}
    common = {"schema_version": "1", "conversation_id": record.stream.conversation}
    line = {"ts": clock.rfc3339(record.time), "seq": record.seq, "type": name_of(record.event), "data": common | data}
    return line | {"private": private} if private else line


def load(data: bytes) -> Rollout:
    """Raises `BadRollout`, naming the line, for what is not a recording. One that is wrong in itself loads."""
    if len(data) > MAX_BYTES or data.count(b"\n") > MAX_EVENTS:
        raise BadRollout(f"a rollout is at most {MAX_BYTES >> 20} MiB and {MAX_EVENTS} events")
    lines = _lines(data)
    first = next(lines, None)
    if not first or first[1].type != "run.started":
        raise BadRollout(ONE_START)
    header = first[1].harness
    if header and header.format > FORMAT:
        raise BadRollout("it was written by a newer version of harness")
    # Most lines are deltas, so none is kept for longer than it takes to read it.
    seqs: list[int | None] = []

    def counted() -> Iterator[tuple[int, Line]]:
        for number, line in chain([first], lines):
            if seqs and line.type == "run.started":
                raise BadRollout(f"line {number}: {ONE_START}")
            seqs.append(line.seq)
            yield number, line

    try:
        events = list(
            _events(counted()) if header else events_of_foreign((line.type, line.data or {}) for _, line in counted())
        )
    except msgspec.ValidationError as error:
        raise BadRollout(f"an event is malformed: {error}") from error
    gaps = (
        f"event {expected} is missing or out of place"
        for expected, seq in enumerate(seqs)
        if header and seq != expected
    )
    run_id, history = (header.run_id or "unnamed", header.history) if header else ("", History())
    return Rollout(run_id, history, events, len(seqs), [gap] if (gap := next(gaps, "")) else [])


def tenant_of(data: bytes) -> str:
    """Whose recording it is. One that does not say is the operator's, and so are its faults to know."""
    with suppress(BadRollout):
        for _, line in _lines(data):
            return str((line.data or {}).get("tenant_id") or DEFAULT_TENANT)
    return DEFAULT_TENANT


def _lines(data: bytes) -> Iterator[tuple[int, Line]]:
    decoder = msgspec.json.Decoder(Line)
    for number, line in enumerate(io.BytesIO(data), 1):
        try:
            if text := text_of(line).strip():
                yield number, decode_json(text.encode(), decoder, MAX_DEPTH)
        except BadFile as error:
            raise BadRollout(f"line {number}: {error}") from error
        except msgspec.DecodeError as error:
            raise BadRollout(f"line {number}: {error}; a rollout has one JSON object on each line") from error


def _events(lines: Iterable[tuple[int, Line]]) -> Iterator[ev.RunFact]:
    for number, line in lines:
        if (kind := KINDS.get(line.type)) is None:
            raise BadRollout(f"line {number}: unknown event {line.type[:100]}")
        if kind not in ev.DELTAS:
            try:
                yield msgspec.convert((line.data or {}) | (line.private or {}), kind)
            except msgspec.ValidationError as error:
                raise BadRollout(f"line {number}: {error}") from error
