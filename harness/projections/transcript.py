"""What the model sees of a conversation. Messages are not stored twice: each is read off its event."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import msgspec
from msgspec import UNSET
from msgspec.structs import replace
from sqlite_utils import Database

from harness.events import run as ev
from harness.events.codec import TYPES, decode, sql_types
from harness.events.conversation import Forked, HistoryCompacted
from harness.events.fact import Fact, Stream
from harness.events.messages import Compaction, History, Message
from harness.events.views import View

IMAGE_TOKENS = 1500
MESSAGE_OVERHEAD_BYTES = 200

_encode = msgspec.json.Encoder().encode


def _result(event: ev.ToolCompleted | ev.ToolBlocked) -> Sequence[Message]:
    return [Message("tool", event.output, tool_call_id=event.call_id, name=event.tool)]


def _kinds_of(base: type[Fact]) -> list[type[Fact]]:
    return [kind for kind in TYPES if issubclass(kind, base)]


SPEAKERS: dict[type[Fact], Callable[[Any], Sequence[Message]]] = {
    ev.RunStarted: lambda event: [] if event.carries_on else [Message("user", event.prompt, images=event.images)],
    ev.Steered: lambda event: [Message("user", event.message)],
    ev.TurnCompleted: lambda event: [] if event.message.blank else [event.message],
    ev.ToolCompleted: _result,
    ev.ToolBlocked: _result,
    **dict.fromkeys(_kinds_of(ev.Advised), lambda event: [Message("user", event.advice, is_meta=True)]),
    **dict.fromkeys(_kinds_of(ev.RunEnded), lambda event: event.closing),
}
REWRITERS: tuple[type[Fact], ...] = (*_kinds_of(ev.Compacted), HistoryCompacted)
MATTERING: dict[type[Fact], None] = dict.fromkeys([*SPEAKERS, *REWRITERS, Forked, ev.MemoryUpdated])
MATTERS = f"type in {sql_types(MATTERING)}"

# With this index, reading a history skips the streamed tokens between its messages.
TRANSCRIPT = View(
    name="transcript",
    version=1,
    schema=f"drop index if exists speaking; create index speaking on events (stream, seq) where {MATTERS};",
)


def tokens_in(message: Message) -> int:
    """An estimate: four characters a token."""
    characters = len(message.content) + sum(len(call.arguments) for call in message.tool_calls)
    return -(-characters // 4) + IMAGE_TOKENS * len(message.images)


@dataclass
class Transcript:
    messages: list[Message] = field(default_factory=list)
    """It only grows; a compaction makes a new list."""
    tokens: int = 0
    uncounted_tokens: int | None = None
    """How far the provider's last count of the whole request was above `tokens`."""
    epoch: int = 0
    memory: dict[str, Any] = field(default_factory=dict)
    task: Message = field(default=Message("user"))
    """The latest run's prompt."""
    replies: int = 0
    replies_to_task: int = 0
    size: int = 0
    """In bytes, as of the last digest."""
    _hashed: int = 0
    _hash: Any = field(default_factory=sha256)

    def begin_with(self, history: History) -> "Transcript":
        self._replace_messages(list(history.messages))
        self.memory, self.task, self.epoch = dict(history.memory), history.task, history.epoch
        self.replies, self.replies_to_task = history.replies, history.replies_to_task
        return self

    def history(self, unanswered: str = "") -> History:
        """`unanswered` becomes the result of each call that is still open."""
        last = max((at for at, message in enumerate(self.messages) if message.role != "tool"), default=0)
        answered = {message.tool_call_id for message in self.messages[last:]}
        calls = (call for message in self.messages[last:] for call in message.tool_calls if call.id not in answered)
        closing = (Message("tool", unanswered, tool_call_id=call.id, name=call.name) for call in calls)
        return History(
            (*self.messages, *closing), dict(self.memory), self.task, self.replies, self.replies_to_task, self.epoch
        )

    def digest(self) -> str:
        for message in self.messages[self._hashed :]:
            self._hash.update(encoded := _encode(message))
            self.size += len(encoded) + MESSAGE_OVERHEAD_BYTES
        self._hashed = len(self.messages)
        return str(self._hash.hexdigest()[:16])

    def extend(self, events: Iterable[Fact]) -> "Transcript":
        for event in events:
            if type(event) not in MATTERING:
                continue
            if say := SPEAKERS.get(type(event)):
                for message in say(event):
                    self.messages.append(message)
                    self.tokens += tokens_in(message)
                if isinstance(event, ev.TurnCompleted):
                    self.replies += 1
                    self.replies_to_task += 1
                    self.uncounted_tokens = event.context_tokens - self.tokens if event.context_tokens else None
                elif isinstance(event, ev.RunStarted) and not event.carries_on:
                    self.task, self.replies_to_task = self.messages[-1], 0
                elif isinstance(event, ev.RunFailed) and self.task.images and not self.replies_to_task:
                    # The images may be what the provider refused, and it would refuse every later request too.
                    self._replace_messages([replace(m, images=()) if m == self.task else m for m in self.messages])
            elif isinstance(event, ev.Compacted | HistoryCompacted):
                self._compact(event.compaction)
            elif isinstance(event, Forked):
                self.begin_with(event.history)
            elif isinstance(event, ev.MemoryUpdated):
                self.memory[event.key] = event.value
                if event.value is UNSET:
                    del self.memory[event.key]
        return self

    def request_tokens(self, prefix_tokens: int) -> int:
        """The size of the next request, going by the provider's own count where it is higher."""
        return self.tokens + max(prefix_tokens, self.uncounted_tokens or 0)

    def _compact(self, compaction: Compaction) -> None:
        # One that another got in ahead of was made for a history that is gone.
        if compaction.epoch == self.epoch and compaction.replacement:
            self._replace_messages([*map(_unbound, (*compaction.replacement, *self.messages[compaction.cut :]))])
            self.epoch += 1

    def _replace_messages(self, messages: list[Message]) -> None:
        self.messages, self.tokens, self.uncounted_tokens = messages, sum(map(tokens_in, messages)), None
        self._hash, self._hashed, self.size = sha256(), 0, 0


def _unbound(message: Message) -> Message:
    return replace(message, reasoning=replace(message.reasoning, prefix="")) if message.reasoning else message


def events_said(db: Database, tenant: str, conversation: str, *, before: str = "") -> Iterator[Fact]:
    """What made the conversation's history, run by run, up to the run `before`."""
    rows = db.execute(
        f"""
        select type, data from streams left join runs on runs.stream = streams.id
        cross join events indexed by speaking on events.stream = streams.id
        where streams.conversation = ?1 and streams.tenant = ?2 and kind in ('run', 'conversation') and {MATTERS}
        and coalesce(started, position) < coalesce(
            (select started from streams join runs on stream = streams.id where name = ?3 and kind = 'run'), 9e18
        )
        order by coalesce(started, position), seq
        """,
        (conversation, tenant, before),
    )
    return (decode(name, data) for name, data in rows)


def transcript_of(db: Database, run: Stream, events: Iterable[Fact] = ()) -> Transcript:
    """The history that the run began with, and then its own `events`."""
    transcript = Transcript()
    if run.conversation != run.name:
        transcript.extend(events_said(db, run.tenant, run.conversation, before=run.name))
    return transcript.extend(events)


def messages_in(event: Fact) -> Sequence[Message]:
    """What an event adds to a conversation, as distinct from what it rewrites."""
    if isinstance(event, Forked):
        return event.history.messages
    return say(event) if (say := SPEAKERS.get(type(event))) else ()


def streamed_characters(db: Database, run: Stream) -> int:
    """How much the run's last model call had streamed."""
    query = """
        with run (id) as (select id from streams where tenant = ? and kind = 'run' and name = ?)
        select coalesce(sum(length(coalesce(json_extract(data, '$.content'), json_extract(data, '$.arguments')))), 0)
        from events where stream = (select id from run) and seq > (
            select seq from events where stream = (select id from run) and type = 'llm.turn.requested'
            order by seq desc limit 1
        )
    """
    return int(db.execute(query, (run.tenant, run.name)).fetchone()[0])
