"""The view that finds an API key by the digest of its token."""

from sqlite3 import Connection

import msgspec
from sqlite_utils import Database

from harness import clock
from harness.events.fact import Record
from harness.events.keys import KeyCreated, KeyRevoked
from harness.events.views import View, one_by_one
from harness.shapes.server import Key

_decode = msgspec.json.Decoder(Key).decode


def _apply(db: Connection, record: Record) -> None:
    event, key_id, tenant = record.event, record.stream.name, record.stream.tenant
    if isinstance(event, KeyCreated):
        created_at = clock.rfc3339(record.time)
        key = Key(key_id, event.name, tenant, event.prefix, event.scopes, created_at, event.expires_at)
        db.execute(
            "insert into keys values (?, ?, ?, false, ?)",
            (key_id, event.digest, tenant, msgspec.json.encode(key).decode()),
        )
    else:
        db.execute("update keys set revoked = true where id = ?", (key_id,))


KEYS = View(
    name="keys",
    version=1,
    schema="""
        create table keys (
            id text not null unique,
            digest text not null unique,
            tenant text not null,
            revoked integer not null,
            key text not null
        );
    """,
    inputs=frozenset([KeyCreated, KeyRevoked]),
    apply=one_by_one(_apply),
)


def key_with_digest(db: Database, digest: str) -> Key | None:
    row = db.conn.execute("select key from keys where digest = ? and not revoked", (digest,)).fetchone()
    return _decode(row[0]) if row else None


def key_with_id(db: Database, key_id: str) -> Key | None:
    row = db.execute("select key from keys where id = ? and not revoked", (key_id,)).fetchone()
    return _decode(row[0]) if row else None


def was_revoked(db: Database, digest: str) -> bool:
    return db.table("keys").count_where("digest = ? and revoked", [digest]) > 0


def list_keys(db: Database, tenant: str | None) -> list[Key]:
    rows = db.execute(
        "select key from keys where not revoked and tenant = coalesce(?, tenant) order by rowid", (tenant,)
    )
    return [_decode(key) for (key,) in rows]
