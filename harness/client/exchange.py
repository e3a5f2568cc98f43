"""What to send, when to try again and how to read the answer. There is no I/O here, so both clients share it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import httpx2
import msgspec

from harness.shapes.runs import Event

T = TypeVar("T")

SECONDS = 60
"""For an answer, or for a sign of life on a stream."""
LONGEST_PAUSE_SECONDS = 2
PASSING_STATUSES = (502, 503, 504)
LASTING_CODES = ("connect_failed", "upstream_error", "summarizer_not_configured")
NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
LAST_EVENTS = ("run.completed", "run.failed", "run.cancelled")


class ApiError(Exception):
    """The server refused. `code` is one of the API's."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code

    def __str__(self) -> str:
        return str(self.args[2])


class Unreachable(ConnectionError):
    """The server did not answer in the client's `patience`, or was lost in a request that must not be sent twice."""


def refusal(response: httpx2.Response) -> ApiError:
    try:
        body = response.json()
        if isinstance(error := body["error"], str):
            return ApiError(response.status_code, error, f"this needs a key with the {body['required']} scope")
        return ApiError(response.status_code, error["code"], error["message"])
    except (ValueError, LookupError, TypeError):
        return ApiError(response.status_code, "", f"{response.request.url.host} answered {response.status_code}")


@dataclass
class Ask(Generic[T]):
    method: str
    path: str
    answer: type[T]
    body: object = None
    query: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    repeatable: bool = False
    """It changes something, but sending it twice does no more than once."""
    is_final: Callable[[T], bool] = lambda answer: True
    """Until it is, the request is made again."""

    def request(self, http: httpx2.Client | httpx2.AsyncClient) -> httpx2.Request:
        query = {name: value for name, value in self.query.items() if value is not None and value != ""}
        return http.build_request(
            self.method,
            httpx2.URL(self.path).copy_merge_params(query) if query else self.path,
            content=None if self.body is None else msgspec.json.encode(self.body),
            headers=self.headers | ({} if self.body is None else {"content-type": "application/json"}),
        )

    def read(self, response: httpx2.Response) -> T:
        if not response.is_success:
            raise refusal(response)
        try:
            return msgspec.json.decode(response.content or b"null", type=self.answer)
        except msgspec.DecodeError as error:
            raise ApiError(
                response.status_code,
                "",
                f"{response.request.url.host} did not answer with the JSON that was expected: {error}",
            ) from error


class Attempts:
    def __init__(self, ask: Ask[Any], url: str, patience: float, on_trouble: Callable[[Exception], None]) -> None:
        self._ask = ask
        self._url = url
        self._patience = patience
        self._on_trouble = on_trouble
        self.succeeded()

    def succeeded(self) -> None:
        self._failing_since: float | None = None
        self._pause = 0.03

    def pause_after(self, error: Exception) -> float:
        """How long to wait before the next attempt. It raises if there is to be none."""
        now, repeatable = time.monotonic(), self._ask.repeatable or self._ask.method == "GET"
        if isinstance(error, ApiError):
            passing = repeatable and error.status in PASSING_STATUSES and error.code not in LASTING_CODES
        else:
            passing = repeatable or isinstance(error, NEVER_SENT)
        if passing and self._patience and self._failing_since is None:
            self._failing_since = now
            self._on_trouble(error)
        if passing and now - (self._failing_since or now) < self._patience:
            self._pause = min(self._pause * 1.5, LONGEST_PAUSE_SECONDS)
            return self._pause
        if isinstance(error, ApiError):
            raise error
        raise Unreachable(f"no answer from {self._url}: {error or type(error).__name__}") from error


@dataclass
class Follow:
    """A stream, and the place in it that has been reached."""

    ask: Ask[Any]
    of_workflow: bool = False
    ended: bool = False

    def hear(self, frame: httpx2.ServerSentEvent) -> Event:
        self.ask.headers["last-event-id"] = frame.id
        if self.of_workflow:
            # One that failed may have been resumed since, so only the server's closing ends it.
            self.ended = frame.event in ("workflow.completed", "workflow.failed")
            return Event(frame.id, frame.event, msgspec.json.decode(frame.data))
        self.ended = frame.event in LAST_EVENTS
        return _event(frame.data)

    def require_end(self, response: httpx2.Response) -> None:
        """A server that stops also closes its streams. It has a length only if there was nothing left to send."""
        if not self.ended and response.headers.get("content-length") != "0":
            raise httpx2.ReadError("the stream closed before its end")


_event = msgspec.json.Decoder(Event).decode
