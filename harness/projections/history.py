"""A conversation as it stands now, and its messages as clients see them."""

from typing import NamedTuple

from sqlite_utils import Database

from harness.errors import HarnessError
from harness.events.fact import Stream
from harness.events.messages import Message
from harness.events.reader import Reader
from harness.projections.runs import runs_of, whose_turn
from harness.projections.transcript import MATTERS, REWRITERS, Transcript, events_said
from harness.shapes.conversations import ImageBlock, MessageInfo

MARKER = "compact_summary"


class Present(NamedTuple):
    transcript: Transcript
    last_event_id: str
    """A client that follows the conversation from here misses nothing that the messages lack."""


def present_of(db: Database, stream: Stream, *, uncompacted: bool) -> Present:
    """Up to the active run: the prompt of one that is queued has not been said yet."""
    with db.atomic():
        if not Reader(db.conn).head(stream):
            raise HarnessError("not_found", f'conversation "{stream.name}" not found')
        runs = [run for run, _ in runs_of(db, stream.tenant, stream.name)]
        active = whose_turn(db, stream.tenant, stream.name)
        count = runs.index(active) + 1 if active else len(runs)
        events = events_said(db, stream.tenant, stream.name, before=runs[count].name if count < len(runs) else "")
        transcript = Transcript().extend(each for each in events if not (uncompacted and isinstance(each, REWRITERS)))
        if not runs:
            return Present(transcript, "")
        last = runs[count - 1]
        query = f"select max(seq) from events indexed by speaking where stream = ? and {MATTERS}"
        return Present(transcript, f"{last.name}:{db.execute(query, [Reader(db.conn).id_of(last)]).fetchone()[0]}")


def shown(message: Message) -> MessageInfo:
    same = message.role, message.content, message.tool_calls, message.tool_call_id, message.name, message.is_meta
    images = tuple(ImageBlock("image", image.media_type, image.data) for image in message.images)
    return MessageInfo(*same, message.name == MARKER and message.role != "tool", images)
