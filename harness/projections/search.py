"""Full-text search over everything that was said.

FTS5 keeps a deleted row's terms until its whole index is rewritten. So there is one index for each
stretch of the log, and an erasure rewrites only those that it touches.
"""

import html
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from sqlite3 import Connection
from typing import Any

import msgspec
from sqlite_utils import Database

from harness.events.conversation import OWNED_STREAMS, Forked, erased_conversations
from harness.events.fact import Record
from harness.events.messages import Message
from harness.events.views import View, tables_of
from harness.projections.transcript import MATTERS, SPEAKERS, messages_in
from harness.shapes.conversations import Hit

STRETCH_BITS = 17
MESSAGE_BITS = 20
"""A row's id is its event's position, and then its place among that event's messages."""
INDEXED_CHARACTERS = {"tool": 8 * 1024}
INDEXED_OTHERWISE = 256 * 1024
RANKED_MATCHES = 1000
MAX_TERMS = 32
AMONG = "(select value from json_each(?))"
SNIPPET_WORDS, SNIPPET_CHARACTERS = 20, 1000
# Hits are marked with control characters, which indexed text never has, and become tags after escaping.
HIT, END_OF_HIT = "\x02", "\x03"
UNMARK = re.compile("[\0-\x03]")
# In scripts with no spaces between words, each letter is indexed as a word and a query is a phrase.
BREAK = "\x01"
UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
)
TERM = re.compile(r'"([^"]*)"|(\S+)')


def _table(position: int) -> str:
    return f"search_{position >> STRETCH_BITS:08}"


@lru_cache(maxsize=1024)
def _token(tenant: str) -> str:
    return sha256(tenant.encode()).hexdigest()[:20]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words(each)
    elif isinstance(value, str):
        yield value


def _plain(json: str) -> str:
    """In JSON's own text, the word after a line break would begin with an n."""
    with suppress(msgspec.DecodeError, RecursionError):
        return " ".join(_words(msgspec.json.decode(json)))
    return json


def _text(message: Message) -> str:
    most = INDEXED_CHARACTERS.get(message.role, INDEXED_OTHERWISE)
    text = _plain(message.content) if message.role == "tool" else message.content
    for call in message.tool_calls:
        text += " " + _plain(call.arguments)[: INDEXED_CHARACTERS["tool"]]
    return _with_breaks(UNMARK.sub(" ", text[:most]))


def _with_breaks(text: str) -> str:
    if text.isascii():
        return text
    return UNSPACED.sub(lambda letters: BREAK.join(["", *letters[0], ""]), unicodedata.normalize("NFC", text))


def _apply(db: Connection, records: Sequence[Record]) -> None:
    rows = defaultdict(list)
    for record in records:
        for place, message in enumerate(messages_in(record.event)):
            if not message.is_meta and (text := _text(message)):
                about = _token(record.stream.tenant), record.stream.conversation, message.role
                rows[_table(record.position)].append((record.position << MESSAGE_BITS | place, text, *about))
    for table, new in rows.items():
        db.execute(
            f"create virtual table if not exists {table}"
            " using fts5(text, tenant, conversation unindexed, role unindexed,"
            " tokenize='unicode61 remove_diacritics 2')"
        )
        db.executemany(f"insert into {table} (rowid, text, tenant, conversation, role) values (?, ?, ?, ?, ?)", new)


def _erase(db: Connection, tombstones: Sequence[Record]) -> None:
    ranges = defaultdict(list)
    said = f"select position from events indexed by speaking where stream in ({OWNED_STREAMS}) and {MATTERS}"
    for conversation in erased_conversations(tombstones):
        for (position,) in db.execute(said, conversation):
            ranges[_table(position)].append((position << MESSAGE_BITS, position + 1 << MESSAGE_BITS))
    for table, spans in ranges.items():
        if db.execute("select 1 from sqlite_master where name = ?", [table]).fetchone():
            db.executemany(f"delete from {table} where rowid >= ? and rowid < ?", spans)
            # 'optimize' is quicker, but can keep a deleted term, and in SQLite 3.40 its 1,000th use corrupts the index.
            db.execute(f"insert into {table} ({table}) values ('rebuild')")


SEARCH = View("search", 1, schema="", inputs=frozenset([*SPEAKERS, Forked]), apply=_apply, erase=_erase)


def search(db: Database, tenant: str | None, typed: str, limit: int) -> list[Hit]:
    """The messages with all the words typed, the best of the most recent matches first. Quotes keep words together."""
    parts = (quoted or word for quoted, word in TERM.findall(_with_breaks(typed)))
    terms = (" ".join(re.findall(r"[^\W_]+", part)[:MAX_TERMS]) for part in parts)
    phrases = [f'"{term}"' for term in terms if term][:MAX_TERMS]
    if not phrases:
        return []
    query = f"text: ({' '.join(phrases)})"
    own = f'{query} AND tenant: "{_token(tenant)}"' if tenant else query
    matches: list[tuple[float, int]] = []
    for table in reversed(tables_of(db, SEARCH)):
        if (room := RANKED_MATCHES - len(matches)) <= 0:
            break
        # Ranking counts every row that has each term, so the tenant is kept out of what is ranked.
        rows = [
            row for (row,) in db.conn.execute(f"select rowid from {table}(?) order by rowid desc limit ?", (own, room))
        ]
        if rows:
            ranked = f"select bm25({table}), rowid from {table}(?) where rowid between ? and ? and +rowid in {AMONG}"
            matches += db.conn.execute(ranked, (query, rows[-1], rows[0], str(rows)))
    best = sorted(matches, key=lambda match: (match[0], -match[1]))[:limit]
    return [hit for _, row in best for hit in _hit(db, query, row)]


def _hit(db: Database, query: str, row: int) -> Iterator[Hit]:
    table = _table(row >> MESSAGE_BITS)
    shown = (
        f"select conversation, role, snippet({table}, 0, ?, ?, '…', {SNIPPET_WORDS}) from {table}(?) where rowid = ?"
    )
    for conversation, role, snippet in db.execute(shown, (HIT, END_OF_HIT, query, row)):
        snippet = snippet.replace(BREAK, "")
        # Twenty words can be very long ones.
        start = max(0, snippet.find(HIT) - SNIPPET_CHARACTERS // 2)
        cut = snippet[start : start + SNIPPET_CHARACTERS]
        cut += END_OF_HIT * (cut.count(HIT) - cut.count(END_OF_HIT))
        yield Hit(conversation, role, html.escape(cut).replace(HIT, "<b>").replace(END_OF_HIT, "</b>"))
