"""Writing one batch of appends, and the views that follow from it, into one transaction."""

from collections.abc import Sequence
from sqlite3 import Connection

from harness import clock
from harness.events.codec import encode
from harness.events.conversation import ERASURE, OWNED_STREAMS, Erased, StreamRemoved, erased_conversations
from harness.events.fact import Fact, Record, Stream
from harness.events.reader import find_head
from harness.events.scrub import Scrubber
from harness.events.views import View, apply_views

Writes = dict[Stream, tuple[int, Sequence[Fact]]]
"""For each stream, the seq that its next event must get, and the events."""

Row = tuple[int, int, int, str, int, str]

REMEMBERED_HEADS = 4096


def erases(writes: Writes) -> bool:
    return any(stream.kind == ERASURE for stream in writes)


class Writer:
    def __init__(self, db: Connection, views: Sequence[View], scrubber: Scrubber) -> None:
        self._db = db
        self.scrubber = scrubber
        self._views = views
        # No other connection writes, so what we last wrote is still true.
        self._heads: dict[Stream, tuple[int, int]] = {}
        self._position: int = db.execute("select coalesce(max(position), 0) from events").fetchone()[0]

    def stage(self, batch: Sequence[Writes]) -> tuple[list[Record], list[bool]]:
        """Open a transaction and write the batch. Returns the records, and which appends it took."""
        if len(self._heads) > REMEMBERED_HEADS:
            self._heads.clear()
        self._db.execute("begin immediate")
        time = clock.now()
        records: list[Record] = []
        rows: list[Row] = []
        taken = []
        broken: set[Stream] = set()
        for writes in batch:
            fits = self._fits(writes) and broken.isdisjoint(writes)
            taken.append(fits)
            if fits:
                self._number(writes, time, records, rows)
            # The streams that an erasure checked are about to go, so nothing may follow it there.
            if not fits or erases(writes):
                broken.update(writes)
        self._db.executemany("insert into events values (?, ?, ?, ?, ?, ?)", rows)
        if erases(batch[0]):
            self._remove(records)
        apply_views(self._db, self._views, records)
        return records, taken

    def commit(self) -> None:
        self._db.commit()

    def abandon(self) -> None:
        self._heads.clear()
        self._db.rollback()

    def _remove(self, records: Sequence[Record]) -> None:
        """The one exception to append-only."""
        if tombstones := [record for record in records if type(record.event) is Erased]:
            for view in self._views:
                view.erase(self._db, tombstones)
            self._delete(OWNED_STREAMS, erased_conversations(tombstones))
            self.scrubber.begin()
        named = [(r.event.name, r.event.kind, r.stream.tenant) for r in records if isinstance(r.event, StreamRemoved)]
        self._delete("select id from streams where name = ? and kind = ? and tenant = ?", named)
        self._heads.clear()

    def _delete(self, streams: str, values: Sequence[tuple[str, ...]]) -> None:
        self._db.executemany(f"delete from events where stream in ({streams})", values)
        self._db.executemany(f"delete from streams where id in ({streams})", values)

    def _fits(self, writes: Writes) -> bool:
        for stream, (expected, _) in writes.items():
            head = self._heads.get(stream)
            if head is None:
                head = self._heads[stream] = find_head(self._db, stream)
            if head[1] != expected:
                return False
        return True

    def _number(self, writes: Writes, time: int, records: list[Record], rows: list[Row]) -> None:
        for stream, (seq, events) in writes.items():
            if not events:
                continue
            stream_id = self._heads[stream][0] or self._create(stream)
            for event in events:
                self._position += 1
                name, data = encode(event)
                records.append(Record(stream, stream_id, self._position, seq, time, data, event))
                rows.append((self._position, stream_id, seq, name, time, data))
                seq += 1
            self._heads[stream] = stream_id, seq

    def _create(self, stream: Stream) -> int:
        stream_id = self._db.execute("insert into streams values (null, ?, ?, ?, ?)", stream).lastrowid
        assert stream_id is not None
        return stream_id
