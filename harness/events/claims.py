"""Streams of one event, for what may start only one run. They hold digests, never a request's text."""

from hashlib import sha256

from harness.events.fact import Fact, Stream


def idempotency_stream(tenant: str, key: str) -> Stream:
    return Stream(tenant, "idempotency", sha256(key.encode()).hexdigest())


def delivery_stream(tenant: str, source: str, delivery_id: str) -> Stream:
    return Stream(tenant, "delivery", sha256(f"{source} {delivery_id}".encode()).hexdigest())


def continuation_stream(run: Stream) -> Stream:
    return Stream(run.tenant, "continuation", run.name, run.conversation)


class Claimed(Fact, frozen=True, tag="claim.made"):
    private = ("request_digest",)
    run_id: str
    request_digest: str = ""


class ThreadNamed(Fact, frozen=True, tag="webhook.thread_named"):
    conversation_id: str
