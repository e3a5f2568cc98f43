"""Checking that raw bytes come from a source. Nothing is parsed before this."""

import hmac
from typing import Literal

from harness import clock
from harness.errors import HarnessError

Source = Literal["github", "slack", "linear"]
SLACK_WINDOW_SECONDS = 300


def forged(reason: str = "the signature does not match") -> HarnessError:
    return HarnessError("invalid_signature", reason)


def require_fresh(sent_seconds: float, window_seconds: int) -> None:
    if abs(clock.now() / clock.SECOND - sent_seconds) > window_seconds:
        raise forged(f"the request's time is over {window_seconds} seconds from the server's")


def verify(source: Source, secret: str, body: bytes, signature: str, timestamp: str = "") -> None:
    prefix, signed = {"github": "sha256=", "slack": "v0=", "linear": ""}[source], body
    if source == "slack":
        if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 15):
            raise forged("the request has no timestamp")
        signed = f"v0:{timestamp}:".encode() + body
    expected = prefix + hmac.digest(secret.encode(), signed, "sha256").hex()
    if not (secret and hmac.compare_digest(expected.encode(), signature.strip().lower().encode())):
        raise forged()
    if source == "slack":
        require_fresh(int(timestamp), SLACK_WINDOW_SECONDS)


def parse_trigger_signature(header: str) -> tuple[Source, str, str]:
    """The source, signature and timestamp. Each source's has a form of its own."""
    timestamp, colon, signature = header.strip().rpartition(":")
    return "slack" if colon else "github" if signature.startswith("sha256=") else "linear", signature, timestamp
