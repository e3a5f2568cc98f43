"""The log itself: a run's recording, replays and forks of it, and the stream of everything."""

from typing import Annotated, Any, Literal

from litestar import Response, Router, get, post
from litestar.params import FromPath
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from harness.agent.replay.replays import ReplayRequest
from harness.errors import invalid
from harness.events.conversation import ERASURE
from harness.http.call import Call, needs
from harness.http.frames import log_frames
from harness.http.gate import MAX_REPLAY_BYTES
from harness.http.runs import NDJSON
from harness.http.sse import event_stream
from harness.projections.feeds import follow_tenant, types_like

KINDS_FOR_READERS = (
    "run",
    "inbox",
    "conversation",
    "spend",
    "workflow",
    "workflow_inbox",
    "catalog",
    ERASURE,
    "cron",
    "worker",
    "heartbeat",
    "callback",
)


class EventQuery(Struct, frozen=True):
    tenant_id: str = ""
    after: Annotated[int, Meta(ge=0, le=1 << 62)] | Literal["now"] = 0
    types: Annotated[str, Meta(max_length=4000)] = ""


@get("/runs/{run_id:str}/rollout", before_request=needs("runs:read"))
async def get_rollout(request: Call, run_id: FromPath[str]) -> Response[bytes]:
    return Response(await request.services.replays.export(request.caller, run_id), media_type=NDJSON)


@post("/runs/replay", before_request=needs("runs:write"), request_max_body_size=MAX_REPLAY_BYTES)
async def replay_run(request: Call) -> Response[dict[str, Any]]:
    asked, replays = await request.parse_body(ReplayRequest), request.services.replays
    if asked.mode == "fork":
        return Response(await replays.fork(request.caller, asked), status_code=202)
    return Response(await replays.simulate(request.caller, asked), status_code=200)


@get("/events", before_request=needs("runs:read", token_in_query=True))
async def stream_log(request: Call) -> ASGIApp:
    resumed = request.header(b"last-event-id").strip()
    query, log = request.parse_query(EventQuery, **({"after": resumed} if resumed else {})), request.services.world.log
    after = log.position if query.after == "now" else query.after
    if after > log.position:
        raise invalid(f"the log has not reached position {after}")
    types = set()
    for pattern in filter(None, map(str.strip, query.types.split(","))):
        if not (matching := types_like(pattern)):
            raise invalid(f'types: no event is named like "{pattern}"')
        types.update(matching)
    kinds = () if request.caller.has("admin") else KINDS_FOR_READERS
    return event_stream(
        request, follow_tenant(log, request.caller.acting_for(query.tenant_id), after, types, kinds), log_frames
    )


ROUTER = Router("/v1", route_handlers=[get_rollout, replay_run, stream_log])
