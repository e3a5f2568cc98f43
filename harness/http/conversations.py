"""/v1/conversations"""

from contextlib import suppress
from functools import partial
from typing import Annotated
from urllib.parse import unquote

import msgspec
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from harness.agent.conversations import CompactConversation
from harness.auth import Caller
from harness.errors import HarnessError, invalid
from harness.events.fact import DEFAULT_TENANT
from harness.events.run import run_stream
from harness.http.call import Call, TenantQuery
from harness.http.frames import run_frames, seq_of
from harness.http.routes import BY_TENANT, NDJSON, READ, RESUMABLE, SSE, WRITE, Answer, Routes
from harness.http.runs import RunQuery, list_runs
from harness.http.sse import event_stream
from harness.projections.conversations import list_conversations
from harness.projections.feeds import follow_conversation
from harness.projections.history import shown
from harness.projections.search import search
from harness.shapes.conversations import ConversationFork, ConversationInfo, ConversationList, Messages, SearchResults
from harness.shapes.requests import Asked
from harness.shapes.runs import RunPage

PREFIX = "/v1/conversations"
MAX_PAGE, MAX_HITS, MAX_QUERY = 1000, 100, 2000

route = Routes()


class ListQuery(TenantQuery, frozen=True):
    """A number that cannot be used is ignored."""

    q: str = ""
    workspace: str = ""
    limit: int = 0
    offset: int = 0


class MessageQuery(TenantQuery, frozen=True):
    uncompacted: bool = False


class Cleanup(Asked, frozen=True):
    max_age_days: Annotated[float, Meta(le=10**6)] = 30


class ConversationCompacted(Struct, frozen=True):
    compacted: bool
    message_count: int


class Deleted(Struct, frozen=True):
    deleted: bool | int


def _caller(request: Call) -> Caller:
    return request.caller._replace(tenant=request.caller.acting_for(request.query_params.get("tenant_id")))


def _find(request: Call, encoded_id: str) -> ConversationInfo:
    """These routes are matched before the path is decoded, as an id may hold a slash."""
    return request.services.conversations.find(_caller(request), unquote(encoded_id))


def _number(request: Call, name: str, default: int, most: int) -> int:
    with suppress(ValueError):
        if (number := int(request.query_params.get(name, ""))) > 0:
            return min(number, most)
    return default


@route(f"GET {PREFIX}", READ, described={"query": ListQuery})
async def get_conversations(request: Call) -> ConversationList | SearchResults:
    """List conversations, the latest updated first. With `q`, search them."""
    if request.query_params.get("q"):
        return await search_conversations(request)
    listed = list_conversations(
        request.services.world.log.db,
        _caller(request).tenant,
        workspace=request.query_params.get("workspace", ""),
        limit=_number(request, "limit", 50, MAX_PAGE),
        offset=_number(request, "offset", 0, 1 << 40),
    )
    return ConversationList(listed)


@route(f"GET {PREFIX}/search", READ, described={"query": ListQuery})
async def search_conversations(request: Call) -> SearchResults:
    """Search all that was said."""
    if not (typed := request.query_params.get("q", "").strip()):
        raise invalid("q is required")
    query = partial(
        search, tenant=_caller(request).tenant, typed=typed[:MAX_QUERY], limit=_number(request, "limit", 20, MAX_HITS)
    )
    return SearchResults(await request.services.world.log.query_aside(query))


@route(f"GET {PREFIX}/{{name}}/messages", READ)
async def get_messages(request: Call, name: str, query: MessageQuery) -> Messages:
    """Get a conversation's messages."""
    present = await request.services.conversations.present(_find(request, name), uncompacted=query.uncompacted)
    return Messages(list(map(shown, present.transcript.messages)), present.last_event_id)


@route(f"GET {PREFIX}/{{name}}/export", READ, media_type=NDJSON)
async def export_messages(request: Call, name: str, query: MessageQuery) -> Answer:
    """Get a conversation's messages as JSON lines."""
    return Answer(msgspec.json.Encoder().encode_lines((await get_messages(request, name, query)).messages), NDJSON)


@route(f"GET {PREFIX}/{{name}}/runs", READ)
async def get_conversation_runs(request: Call, name: str, query: RunQuery) -> RunPage:
    """List a conversation's runs, the newest first."""
    return await list_runs(request, msgspec.structs.replace(query, conversation_id=unquote(name)))


@route(f"GET {PREFIX}/{{name}}/events", READ, media_type=SSE, headers=RESUMABLE, described=BY_TENANT)
async def stream_conversation(request: Call, name: str) -> ASGIApp:
    """Follow the events of a conversation's runs."""
    found, log, last_seen = _find(request, name), request.services.world.log, request.header(b"last-event-id")
    run, seq = run_stream(found.tenant_id, last_seen.strip().rpartition(":")[0], found.id), seq_of(last_seen)
    after = None if seq is None else log.read.position_of(run, seq)
    tail = follow_conversation(log, found.tenant_id, found.id, after or 0)
    return event_stream(request, tail, run_frames, still_there=lambda: _find(request, name))


@route(
    f"POST {PREFIX}/{{name}}/compact",
    WRITE,
    timed=False,
    described=BY_TENANT,
    errors="conversation_busy summarize_failed spend_cap_reached",
)
async def compact_conversation(request: Call, name: str, body: CompactConversation) -> ConversationCompacted:
    """Replace a conversation's early messages with a summary."""
    return ConversationCompacted(True, await request.services.conversations.compact(_find(request, name), body))


@route(f"POST {PREFIX}/{{name}}/fork", WRITE, described=BY_TENANT)
async def fork_conversation(request: Call, name: str) -> ConversationFork:
    """Copy a conversation's history into a new one."""
    found = _find(request, name)
    fork, count = await request.services.conversations.fork(found)
    return ConversationFork(fork, found.id, count)


@route(f"POST {PREFIX}/cleanup", WRITE, timed=False, described=BY_TENANT)
async def clean_up(request: Call, body: Cleanup = Cleanup()) -> Deleted:
    """Erase the conversations that have been idle for so long."""
    tenant = _caller(request).tenant or DEFAULT_TENANT
    return Deleted(await request.services.eraser.clean_up(tenant, max(0, body.max_age_days)))


# The other routes' names are valid ids, and would hide those conversations from this one.
@route(
    f"DELETE {PREFIX}/{{name}}",
    WRITE,
    aliases=[f"{PREFIX}/search", f"{PREFIX}/cleanup"],
    described=BY_TENANT,
    errors="conversation_busy",
)
async def delete_conversation(request: Call, name: str = "") -> Deleted:
    """Erase a conversation, and cancel what is at work in it."""
    caller = _caller(request)
    try:
        found = request.services.conversations.find(caller, unquote(name or request.scope["path"].rpartition("/")[2]))
    except HarnessError:
        return Deleted(True)
    await request.services.eraser.delete(found.tenant_id, found.id)
    return Deleted(True)
