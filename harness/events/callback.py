"""Where news of a run or workflow is posted, and how each attempt went. It is erased with its owner."""

from datetime import datetime

from harness.events.fact import Fact, Stream


def callback_stream(owner: Stream) -> Stream:
    return owner._replace(kind="callback")


class CallbackRequested(Fact, frozen=True, tag="callback.requested"):
    private = ("url", "by_admin")

    url: str
    by_admin: bool = False
    """So it may be a private address."""


class CallbackDelivered(Fact, frozen=True, tag="callback.delivered"):
    message_id: str


class CallbackFailed(Fact, frozen=True, tag="callback.failed"):
    message_id: str
    error: str
    retry_at: datetime | None = None
    """None once it is given up."""
