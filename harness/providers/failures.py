"""Telling from a provider's error what to do about it. The body says more than the status."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from harness.providers.model import ModelError

TRANSIENT_STATUSES = {408, 409, 429, *range(500, 600)} - {501}
OVERFLOW = re.compile(
    r"context_length_exceeded|maximum context length|prompt (is )?too long|exceeds the maximum number of tokens"
    r"|exceed_context_size_error|exceeds? the (available )?context|exceed context limit|maximum prompt length"
    r"|exceeded model token limit|maximum allowed input length|range of input length|prompt exceeds max length"
    r"|(longer|greater) than the (model's )?context length|reduce the length of the messages",
    re.IGNORECASE,
)
STATED_WINDOW = re.compile(
    r"(?:context length (?:is|of|\()|context size \(|tokens >|tokens allowed \(|prompt length is"
    r"|model token limit:|allowed input length of|input length should be \[1,) ?(\d{3,9})",
    re.IGNORECASE,
)
# Few say so with a 402: Anthropic answers 400, and OpenAI, Kimi and Z.ai 429.
NO_MONEY = re.compile(
    r"insufficient_quota|spend_limit_(reached|exceeded)|usage_limit_exceeded|credit_balance_exhausted"
    r"|billing_(error|not_active)|credit balance is too low|exceeded_current_quota_error|insufficient balance",
    re.IGNORECASE,
)
LASTING_IN_STREAM = re.compile(
    r"invalid_request_error|invalid_prompt|authentication_error|permission_error|not_found_error"
    r"|policy_violation|(bio|cyber)_policy|data_residency_mismatch"
    r"|invalid_(base64_)?image|image_(too|file|parse|media)|empty_image_file"
)
# Groq checks the model's calls itself, and reports a bad one as a fault in the request.
MODELS_SLIP = "tool_use_failed"
RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')


def refusal(status: int, headers: Mapping[str, str], text: str) -> ModelError:
    detail = text
    with suppress(msgspec.DecodeError, LookupError, TypeError, RecursionError):
        body = msgspec.json.decode(text)
        detail = _message((body[0] if isinstance(body, list) else body)["error"])
    what = "a reply that is not an event stream" if status == 200 else f"HTTP {status}"
    wait = retry_after(headers, text)
    overflow, no_money = status == 413 or bool(OVERFLOW.search(text)), bool(NO_MONEY.search(text))
    passing = status in TRANSIENT_STATUSES or (status == 402 and wait is not None) or MODELS_SLIP in text
    advised = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), passing)
    transient = advised and not overflow and not no_money
    error = ModelError(f"{what}: {detail[:1000]}", transient=transient, overflow=overflow, retry_after=wait)
    error.unavailable = (passing or advised or no_money or status == 402) and not overflow
    return error


def stream_failure(error: Any) -> ModelError:
    """An error that came inside a 200."""
    text = str(error)
    # OpenRouter's code is the status that it would have answered with.
    code = error.get("code") if isinstance(error, dict) else None
    refused = LASTING_IN_STREAM.search(text) or code in (400, 401, 403)
    overflow, no_money = bool(OVERFLOW.search(text)), code == 402 or bool(NO_MONEY.search(text))
    lasting = overflow or no_money or (refused and MODELS_SLIP not in text)
    failure = ModelError(_message(error)[:1000], transient=not lasting, overflow=overflow)
    failure.unavailable |= no_money
    return failure


def stated_window(error: ModelError) -> int | None:
    """The model's real window, where its complaint about an overflow names it."""
    return int(found[1]) if (found := STATED_WINDOW.search(str(error))) else None


def _message(error: Any) -> str:
    return str(error.get("message") or error) if isinstance(error, dict) else str(error)


def retry_after(headers: Mapping[str, str], text: str = "") -> float | None:
    """The seconds for which an answer asks us to wait."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[header]) * unit):
                return max(0.0, seconds)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return float(found[1]) if (found := RETRY_DELAY.search(text)) else None
