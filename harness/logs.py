"""A program's own output. Each line has its fields, and names the run or workflow that it is about."""

import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec

working_on: ContextVar[str] = ContextVar("working_on", default="")


@lru_cache(maxsize=1)
def _second(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%S}"


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, Any] = getattr(record, "fields", None) or (
            {"run_id": run} if (run := working_on.get()) else {}
        )
        time = f"{_second(int(record.created))}.{int(record.msecs):03}Z"
        message = record.getMessage().encode(errors="replace").decode()
        trace = self.formatException(record.exc_info).encode(errors="replace").decode() if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            return msgspec.json.encode(line | fields | ({"exception": trace} if trace else {})).decode()
        words = " ".join([time, record.levelname, message, *(f"{name}={value}" for name, value in fields.items())])
        return f"{words}\n{trace}" if trace else words


def log_to_stderr(level: str, *, as_json: bool) -> None:
    # No line shows these, and finding them is half of a line's cost.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    (handler := logging.StreamHandler()).setFormatter(Formatter(as_json=as_json))
    # Only we get the chosen level: below a warning, libraries log whole URLs and headers.
    logging.basicConfig(level=logging.ERROR if level == "error" else logging.WARNING, handlers=[handler])
    logging.getLogger("harness").setLevel(level.upper())
