"""Reading committed events. Each read is one short statement, so no reader holds a transaction."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from sqlite3 import Connection

from harness.events.codec import decode, sql_types
from harness.events.fact import Fact, Record, Stream

PAGE_EVENTS = 512
PAGE_CHARACTERS = 256 * 1024


def find_head(db: Connection, stream: Stream) -> tuple[int, int]:
    """The stream's row id and its next seq; zeros for a stream with no events."""
    row: tuple[int, int] | None = db.execute(
        "select id, (select max(seq) + 1 from events where stream = id)"
        " from streams where tenant = ? and kind = ? and name = ?",
        stream[:3],
    ).fetchone()
    return row or (0, 0)


def records_where(db: Connection, condition: str, values: Sequence[object], limit: int) -> list[Record]:
    """Records of any streams, in the order of the log. It stops early once they are very large."""
    query = (
        "select tenant, kind, name, conversation, stream, position, seq, time, data, type"
        f" from events cross join streams on streams.id = stream where {condition} order by position limit {limit}"
    )
    records, size = [], 0
    with closing(db.execute(query, values)) as rows:
        for row in rows:
            records.append(Record(Stream._make(row[:4]), *row[4:9], decode(row[9], row[8])))  # type: ignore[call-arg]
            if (size := size + len(row[8])) >= PAGE_CHARACTERS * limit // PAGE_EVENTS:
                break
    return records


def is_full(page: Sequence[Record]) -> bool:
    return len(page) == PAGE_EVENTS or sum(len(each.data) for each in page) >= PAGE_CHARACTERS


@cache
def _select(without: tuple[type[Fact], ...]) -> str:
    return (
        "select stream, position, seq, time, data, type from streams join events on stream = streams.id"
        f" where tenant = ? and kind = ? and name = ? and seq >= ? and type not in {sql_types(without)}"
        " order by seq"
    )


class Reader:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def head(self, stream: Stream) -> int:
        """The seq that the stream's next event will get."""
        return find_head(self._db, stream)[1]

    def id_of(self, stream: Stream) -> int:
        return find_head(self._db, stream)[0]

    def began(self, stream: Stream) -> int | None:
        """The time of its first event."""
        row = self._db.execute("select time from events where stream = ? and seq = 0", [self.id_of(stream)]).fetchone()
        return row[0] if row else None

    def streams_of_kind(self, kind: str) -> list[Stream]:
        rows = self._db.execute("select tenant, kind, name, conversation from streams where kind = ?", [kind])
        return list(map(Stream._make, rows))

    def last_position(self) -> int:
        return int(self._db.execute("select coalesce(max(position), 0) from events").fetchone()[0])

    def position_of(self, stream: Stream, seq: int) -> int | None:
        query = "select position from events where stream = ? and seq = ?"
        row = self._db.execute(query, (self.id_of(stream), seq)).fetchone()
        return row[0] if row else None

    def seq_after(self, stream: Stream, position: int) -> int:
        """The seq of the stream's first event after that position."""
        return bisect_right(range(self.head(stream)), position, key=lambda seq: self.position_of(stream, seq) or 0)

    def page(self, stream: Stream, seq: int, without: tuple[type[Fact], ...] = ()) -> list[Record]:
        """The next records from `seq` on, bounded in number and size."""
        records: list[Record] = []
        size = 0
        with closing(self._db.execute(_select(without), (*stream[:3], seq))) as rows:
            for row in rows:
                records.append(Record(stream, *row[:5], decode(row[5], row[4])))  # type: ignore[call-arg]
                size += len(row[4])
                if size >= PAGE_CHARACTERS or len(records) == PAGE_EVENTS:
                    break
        return records

    def records(self, stream: Stream) -> Iterator[Record]:
        """The whole stream, a page at a time."""
        seq = 0
        while page := self.page(stream, seq):
            yield from page
            seq = page[-1].seq + 1

    def first(self, stream: Stream) -> Fact | None:
        return self.at(stream, 0)

    def at(self, stream: Stream, seq: int) -> Fact | None:
        with closing(self._db.execute(_select(()), (*stream[:3], seq))) as rows:
            return next((decode(row[5], row[4]) for row in rows), None)

    def events(self, stream: Stream, without: tuple[type[Fact], ...] = ()) -> list[Fact]:
        """The whole stream, for a fold."""
        return [decode(row[5], row[4]) for row in self._db.execute(_select(without), (*stream[:3], 0))]
