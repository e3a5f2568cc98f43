"""The routes that are authenticated by a signature, and the secret with which we sign."""

from collections.abc import Callable

from litestar import Router, get, post
from litestar.datastructures import CacheControlHeader

from harness.automation.webhooks.payloads import Challenged, Ignored, Message, from_github, from_linear, from_slack
from harness.automation.webhooks.signatures import Source, forged, parse_trigger_signature, verify
from harness.automation.webhooks.threads import Receipt, Trigger
from harness.errors import HarnessError, invalid
from harness.http.call import Call, needs, unless_disabled
from harness.http.gate import MAX_GITHUB_BYTES

NO_STORE = CacheControlHeader(no_store=True)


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


@post("/webhooks/github", status_code=200, before_request=unless_disabled, request_max_body_size=MAX_GITHUB_BYTES)
async def hear_github(request: Call) -> Receipt:
    body = await _verified(request, "github", request.header(b"x-hub-signature-256"))
    kind, delivery = request.header(b"x-github-event"), request.header(b"x-github-delivery")
    members = request.services.threads.hooks["github"].associations
    return await _answer(request, lambda: from_github(body, kind, delivery, members))


@post("/webhooks/slack", status_code=200, before_request=unless_disabled)
async def hear_slack(request: Call) -> Receipt | dict[str, str]:
    signature, timestamp = request.header(b"x-slack-signature"), request.header(b"x-slack-request-timestamp")
    body = await _verified(request, "slack", signature, timestamp)
    try:
        return await _answer(request, lambda: from_slack(body))
    except Challenged as challenge:
        return {"challenge": str(challenge)}


@post("/webhooks/linear", status_code=200, before_request=unless_disabled)
async def hear_linear(request: Call) -> Receipt:
    body = await _verified(
        request, "linear", request.header(b"linear-signature") or request.header(b"x-linear-signature")
    )
    return await _answer(request, lambda: from_linear(body, request.header(b"linear-delivery")))


@post("/external/trigger", status_code=202, before_request=unless_disabled)
async def hear_trigger(request: Call) -> Receipt:
    source, signature, timestamp = parse_trigger_signature(request.header(b"x-trigger-signature"))
    await _verified(request, source, signature, timestamp)
    asked = await request.parse_body(Trigger)
    if not asked.source.strip():
        raise invalid("source is required")
    if asked.source.strip().lower() != source:
        raise forged(f"the signature is in the form of {source}, which is not the source")
    return await request.services.threads.trigger(source, asked)


@get("/callbacks/secret", before_request=needs("runs:write"), cache_control=NO_STORE)
async def get_callback_secret(request: Call) -> dict[str, str]:
    return {"secret": await request.services.callbacks.secret_of(request.tenant)}


@post("/callbacks/secret", status_code=200, before_request=needs("admin"), cache_control=NO_STORE)
async def replace_callback_secret(request: Call) -> dict[str, str]:
    return {"secret": await request.services.callbacks.secret_of(request.tenant, anew=True)}


ROUTER = Router(
    "/v1",
    route_handlers=[hear_github, hear_slack, hear_linear, hear_trigger, get_callback_secret, replace_callback_secret],
)
