"""The routes that are authenticated by a signature, and the secret with which we sign."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from harness.automation.webhooks.payloads import Challenged, Ignored, Message, from_github, from_linear, from_slack
from harness.automation.webhooks.signatures import Source, forged, parse_trigger_signature, verify
from harness.automation.webhooks.threads import Receipt, Trigger
from harness.errors import HarnessError, invalid
from harness.http.call import Call
from harness.http.routes import ADMIN, BY_TENANT, WRITE, Routes

route = Routes()


MAX_GITHUB_BYTES = 25 << 20
HEARING = "invalid_signature spend_cap_reached"
ITS_OWN_PAYLOAD: dict[str | int, Any] = {"body": dict[str, Any]}


class Challenge(Struct, frozen=True):
    challenge: str


class Secret(Struct, frozen=True):
    secret: str


async def _verified(request: Call, source: Source, signature: str, timestamp: str = "") -> bytes:
    if not ((secret := request.services.threads.hooks[source].secret) and signature):
        raise forged("the request has no signature, or the server has no secret for its source")
    verify(source, secret, body := await request.raw_body(), signature, timestamp)
    return body


async def _answer(request: Call, read: Callable[[], Message]) -> Receipt:
    """Senders take anything but 200 for a failure, and retry or switch the hook off."""
    try:
        return await request.services.threads.deliver(read())
    except Ignored as reason:
        return Receipt("ignored", reason=str(reason))
    except HarnessError as error:
        if error.code != "duplicate_delivery":
            raise
        return Receipt("duplicate")


@route(
    "POST /v1/webhooks/github",
    None,
    headers=["X-Hub-Signature-256", "X-GitHub-Event", "X-GitHub-Delivery"],
    errors=HEARING,
    max_body_bytes=MAX_GITHUB_BYTES,
    described=ITS_OWN_PAYLOAD,
)
async def hear_github(request: Call) -> Receipt:
    """Take an event from GitHub."""
    body = await _verified(request, "github", request.header(b"x-hub-signature-256"))
    kind, delivery = request.header(b"x-github-event"), request.header(b"x-github-delivery")
    members = request.services.threads.hooks["github"].associations
    return await _answer(request, lambda: from_github(body, kind, delivery, members))


@route(
    "POST /v1/webhooks/slack",
    None,
    headers=["X-Slack-Signature", "X-Slack-Request-Timestamp"],
    errors=HEARING,
    described=ITS_OWN_PAYLOAD,
)
async def hear_slack(request: Call) -> Receipt | Challenge:
    """Take an event from Slack."""
    signature, timestamp = request.header(b"x-slack-signature"), request.header(b"x-slack-request-timestamp")
    body = await _verified(request, "slack", signature, timestamp)
    try:
        return await _answer(request, lambda: from_slack(body))
    except Challenged as challenge:
        return Challenge(str(challenge))


@route(
    "POST /v1/webhooks/linear",
    None,
    headers=["Linear-Signature", "Linear-Delivery"],
    errors=HEARING,
    described=ITS_OWN_PAYLOAD,
)
async def hear_linear(request: Call) -> Receipt:
    """Take an event from Linear."""
    body = await _verified(
        request, "linear", request.header(b"linear-signature") or request.header(b"x-linear-signature")
    )
    return await _answer(request, lambda: from_linear(body, request.header(b"linear-delivery")))


@route(
    "POST /v1/external/trigger",
    None,
    status=202,
    headers=["X-Trigger-Signature"],
    described={"body": Trigger},
    errors=f"{HEARING} duplicate_delivery no_thread_found run_state_mismatch steering_buffer_full",
)
async def hear_trigger(request: Call) -> Receipt:
    """Start, steer or continue a thread's run."""
    source, signature, timestamp = parse_trigger_signature(request.header(b"x-trigger-signature"))
    await _verified(request, source, signature, timestamp)
    asked = await request.parse_body(Trigger)
    if not asked.source.strip():
        raise invalid("source is required")
    if asked.source.strip().lower() != source:
        raise forged(f"the signature is in the form of {source}, which is not the source")
    return await request.services.threads.trigger(source, asked)


@route("GET /v1/callbacks/secret", WRITE, described=BY_TENANT)
async def get_callback_secret(request: Call) -> Secret:
    """Get the secret that signs the tenant's callbacks."""
    return Secret(await request.services.callbacks.secret_of(request.tenant))


@route("POST /v1/callbacks/secret", ADMIN, described=BY_TENANT)
async def replace_callback_secret(request: Call) -> Secret:
    """Replace the secret that signs the tenant's callbacks."""
    return Secret(await request.services.callbacks.secret_of(request.tenant, anew=True))
