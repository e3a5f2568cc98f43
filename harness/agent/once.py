"""Streams that only one run or workflow can claim."""

from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec

from harness.errors import HarnessError
from harness.events.claims import Claimed, idempotency_stream
from harness.events.fact import Stream
from harness.events.log import Log
from harness.events.writer import Writes
from harness.projections.family import status_of


class Once(NamedTuple):
    """The same request gets the claimant again; another, `refusal`."""

    stream: Stream
    request_digest: str
    refusal: HarnessError


def idempotent(tenant: str, key: str, request: object) -> Once:
    digest = sha256(msgspec.json.encode(request, order="sorted")).hexdigest()
    refusal = HarnessError("idempotency_conflict", "this Idempotency-Key was used with another request")
    return Once(idempotency_stream(tenant, key), digest, refusal)


def claimed(log: Log, claims: Sequence[Once]) -> str:
    """The id of what this same request started before, if it did."""
    for claim in claims:
        if isinstance(made := log.read.first(claim.stream), Claimed):
            if not claim.request_digest or made.request_digest != claim.request_digest:
                raise claim.refusal
            if not status_of(log.db, made.run_id):
                raise HarnessError("gone", "the run that this Idempotency-Key started has been erased")
            return made.run_id
    return ""


def claiming(claims: Sequence[Once], run_id: str) -> Writes:
    return {claim.stream: (0, [Claimed(run_id, claim.request_digest)]) for claim in claims}
