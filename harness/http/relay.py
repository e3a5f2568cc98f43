"""/v1/relay/workers"""

import asyncio
from contextlib import suppress
from typing import Literal

import msgspec
from litestar import Router, delete, get, post, put
from litestar.params import FromPath
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec import Struct

from harness.automation.relay.registry import Beat, NewWorker, WorkerEdit, WorkerInfo
from harness.automation.relay.wire import MAX_REPORT_BYTES, Greeting, Reports
from harness.events.relay import WorkerStatus
from harness.events.spec import LocationType, TrustTier
from harness.http.call import Call, needs
from harness.http.sse import HEADERS, PING, on_disconnect, still_allowed
from harness.projections.workers import find_workers

READ, WRITE = needs("runs:read"), needs("runs:write")


class WorkerQuery(Struct, frozen=True):
    tenant_id: str = ""
    status: Literal["", WorkerStatus] = ""
    location_type: Literal["", LocationType] = ""
    trust_tier: Literal["", TrustTier] = ""


@get(before_request=READ)
async def list_workers(request: Call) -> dict[str, list[WorkerInfo]]:
    query, services = request.parse_query(WorkerQuery), request.services
    workers = map(
        services.hub.describe, find_workers(services.world.log.db, request.caller.acting_for(query.tenant_id))
    )
    wanted = {name: value for name, value in msgspec.structs.asdict(query).items() if value}
    return {"workers": [each for each in workers if all(getattr(each, name) == wanted[name] for name in wanted)]}


@post(before_request=WRITE)
async def register_worker(request: Call) -> WorkerInfo:
    hub = request.services.hub
    return hub.describe(await hub.registry.register(request.caller, await request.parse_body(NewWorker)))


@get("/{worker_id:str}", before_request=READ)
async def get_worker(request: Call, worker_id: FromPath[str]) -> WorkerInfo:
    return request.services.hub.describe(request.services.hub.registry.find(request.tenant, worker_id))


@put("/{worker_id:str}", before_request=WRITE)
async def update_worker(request: Call, worker_id: FromPath[str]) -> WorkerInfo:
    hub, asked = request.services.hub, await request.parse_body(WorkerEdit)
    return hub.describe(await hub.registry.update(request.caller, request.tenant, worker_id, asked))


@delete("/{worker_id:str}", status_code=200, before_request=WRITE)
async def delete_worker(request: Call, worker_id: FromPath[str]) -> dict[str, str]:
    await request.services.hub.registry.remove(request.tenant, worker_id)
    return {"status": "deleted"}


@post("/{worker_id:str}/heartbeat", status_code=200, before_request=WRITE)
async def take_heartbeat(request: Call, worker_id: FromPath[str]) -> dict[str, str]:
    beat = await request.parse_body(Beat)
    await request.services.hub.registry.beat(request.tenant, worker_id, beat.load, beat.status or "online")
    return {"status": "ok"}


@post("/{worker_id:str}/reports", status_code=204, before_request=WRITE, request_max_body_size=MAX_REPORT_BYTES)
async def take_reports(request: Call, worker_id: FromPath[str]) -> None:
    await request.services.hub.hear(request.caller, request.tenant, worker_id, await request.parse_body(Reports))


@get("/{worker_id:str}/stream", before_request=WRITE)
async def stream_orders(request: Call, worker_id: FromPath[str]) -> ASGIApp:
    hub = request.services.hub
    link, orders = await hub.connect(request.caller, request.tenant, worker_id, request.parse_query(Greeting))

    def hang_up() -> None:
        if link.connection is orders:
            link.hang_up()

    async def next_frame() -> bytes:
        with suppress(TimeoutError):
            async with asyncio.timeout(hub.beat_seconds):
                order = await orders.get()
                return b"data: %s\n\n" % msgspec.json.encode(order) if order else b""
        return PING

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(on_disconnect(receive, hang_up))
        try:
            await send({"type": "http.response.start", "status": 200, "headers": HEADERS})
            while (frame := await next_frame()) and still_allowed(request):
                await send({"type": "http.response.body", "body": frame, "more_body": True})
            await send({"type": "http.response.body", "body": b"", "more_body": False})
        finally:
            watcher.cancel()
            hang_up()

    return stream


ROUTER = Router(
    "/v1/relay/workers",
    route_handlers=[
        *(list_workers, register_worker, get_worker, update_worker, delete_worker),
        *(take_heartbeat, take_reports, stream_orders),
    ],
)
