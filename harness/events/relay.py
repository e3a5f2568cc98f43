"""One stream for each worker, and one for each day of its heartbeats. Only the latest day's is kept."""

from typing import Literal

from msgspec import Struct

from harness.events.fact import Fact, Stream
from harness.events.spec import Labels, LocationType, TrustTier

WorkerStatus = Literal["online", "offline", "stale", "draining"]


def worker_stream(tenant: str, worker_id: str) -> Stream:
    return Stream(tenant, "worker", worker_id)


def heartbeat_stream(tenant: str, worker_id: str, day: str) -> Stream:
    return Stream(tenant, "heartbeat", f"{worker_id}/{day}")


class Worker(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    location_type: LocationType
    trust_tier: TrustTier
    labels: Labels = {}
    supported_workspace_modes: tuple[str, ...] = ()


class WorkerRegistered(Fact, frozen=True, tag="worker.registered"):
    worker: Worker
    key_prefix: str


class WorkerChanged(Fact, frozen=True, tag="worker.changed"):
    worker: Worker
    status: WorkerStatus | None = None


class WorkerConnected(Fact, frozen=True, tag="worker.connected"):
    workspace: str


class WorkerRemoved(Fact, frozen=True, tag="worker.removed"): ...


class Heartbeat(Fact, frozen=True, tag="worker.heartbeat"):
    load: int
    status: WorkerStatus
