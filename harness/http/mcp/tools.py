"""The MCP tools. Each goes through the REST routes with the caller's own key, so it can do just what they can."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, get_type_hints
from urllib.parse import quote

import httpx2
import msgspec
from msgspec import Meta

from harness.clock import rfc3339
from harness.errors import HarnessError, invalid
from harness.events.codec import name_of
from harness.events.fact import Record
from harness.events.public import public_payload
from harness.events.run import RunEnded
from harness.events.spec import Name
from harness.http.call import Call, without_nulls
from harness.http.control import DEFAULT_KEEP_LAST, Answers, CompactRequest, Decision, Steering
from harness.http.frames import seq_of
from harness.projections.history import shown
from harness.providers.schemas import portable
from harness.shapes.requests import Asked, ContinueRequest, RunRequest

RunId = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
ConversationId = Annotated[str, Meta(min_length=1, max_length=256)]


class Rest(NamedTuple):
    request: Call

    async def __call__(self, method: str, path: str, body: object = None, **query: str | int) -> Any:
        headers = {b"authorization": self.request.header(b"authorization").encode("latin-1")}
        app: Any = self.request.api
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
            content = None if body is None else msgspec.json.encode(body)
            response = await http.request(method, f"/v1/{path}", content=content, params=query, headers=headers)
        answer = response.json()
        if response.is_success:
            return answer
        if isinstance(error := answer["error"], str):
            raise HarnessError(error, f"this needs the {answer['required']} scope")
        raise HarnessError(error["code"], error["message"])


Function = Callable[[Rest, Any], Awaitable[Any]]


class McpTool(NamedTuple):
    description: str
    args: type[Asked]
    function: Function
    only_reads: bool

    @property
    def schema(self) -> dict[str, Any]:
        return portable(msgspec.json.schema(self.args))

    async def call(self, rest: Rest, arguments: dict[str, Any]) -> Any:
        try:
            args = msgspec.convert(without_nulls(arguments), self.args)
        except msgspec.ValidationError as error:
            raise invalid(str(error)[:500]) from error
        return await self.function(rest, args)


TOOLS: dict[str, McpTool] = {}


def _tool(*, only_reads: bool) -> Callable[[Function], None]:
    def add(function: Function) -> None:
        description = " ".join((function.__doc__ or "").split())
        TOOLS[function.__name__] = McpTool(description, get_type_hints(function)["args"], function, only_reads)

    return add


class OfRun(Asked, frozen=True):
    run_id: RunId


class Waiting(OfRun, frozen=True):
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600)] = 300


class Tailing(OfRun, frozen=True):
    after_event_id: Name = ""
    max_events: Annotated[int, Meta(ge=1, le=1000)] = 100
    wait_seconds: Annotated[float, Meta(ge=0, le=300)] = 2


class Continuing(ContinueRequest, frozen=True, kw_only=True):
    run_id: RunId


class RunListing(Asked, frozen=True):
    conversation_id: Name = ""
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class OfConversation(Asked, frozen=True):
    conversation_id: ConversationId

    @property
    def path(self) -> str:
        return "conversations/" + quote(self.conversation_id, "").replace(".", "%2E")


class Compacting(OfConversation, frozen=True):
    keep_from_step: (
        Annotated[int, Meta(ge=0, description="The first message to keep; by default, the last four")] | None
    ) = None
    summary: str = ""


class Searching(Asked, frozen=True):
    query: str


def _body(args: Any) -> dict[str, Any]:
    return {name: value for name, value in msgspec.to_builtins(args).items() if name != "run_id"}


@_tool(only_reads=False)
async def start_run(rest: Rest, args: RunRequest) -> Any:
    """Start an agent on a prompt. It works in the background; follow it with wait_for_run."""
    return {"run_id": (await rest("POST", "runs", args))["run_id"]}


@_tool(only_reads=False)
async def continue_run(rest: Rest, args: Continuing) -> Any:
    """Start the next run in a completed run's conversation."""
    return {"run_id": (await rest("POST", f"runs/{args.run_id}/continue", _body(args)))["run_id"]}


@_tool(only_reads=True)
async def get_run_status(rest: Rest, args: OfRun) -> Any:
    """Get a run's status, output, messages and cost."""
    return await _status(rest, args.run_id)


@_tool(only_reads=True)
async def wait_for_run(rest: Rest, args: Waiting) -> Any:
    """Wait until a run ends, or it or a subagent waits for an approval or an answer, and then get its status."""
    with suppress(TimeoutError):
        async with asyncio.timeout(args.timeout_seconds):
            await rest.request.services.runs.until_it_needs_a_person(rest.request.caller, args.run_id)
    return await _status(rest, args.run_id)


async def _status(rest: Rest, run_id: str) -> dict[str, Any]:
    run = await rest("GET", f"runs/{run_id}")
    runs = rest.request.services.runs
    pending = (await rest("GET", "checkpoints", run_id=run_id, status="pending"))["checkpoints"]
    return {
        "run_id": run_id,
        "status": run["status"],
        "output": run.get("output", ""),
        "error": run.get("error", ""),
        "cost_usd": run["cost_totals"]["cost_usd_total"],
        "messages": list(map(shown, runs.transcript(runs.snapshot(rest.request.caller, run_id)).messages)),
        **({"pending": pending} if pending else {}),
    }


@_tool(only_reads=True)
async def tail_run_events(rest: Rest, args: Tailing) -> Any:
    """Get a run's next events. Pass last_event_id as after_event_id for those that follow."""
    records: list[Record] = []
    if tail := rest.request.services.runs.follow(rest.request.caller, args.run_id, seq_of(args.after_event_id)):
        timer = asyncio.get_running_loop().call_later(args.wait_seconds, tail.close)
        with tail:
            while len(records) < args.max_events and (page := await tail.next()):
                records += page.records
                if page.at_head or isinstance(records[-1].event, RunEnded):
                    break
        timer.cancel()
    events = [
        {
            "id": f"{args.run_id}:{record.seq}",
            "type": name_of(record.event),
            "timestamp": rfc3339(record.time),
            "payload": msgspec.Raw(public_payload(record)),
        }
        for record in records[: args.max_events]
    ]
    return {
        "events": events,
        "last_event_id": events[-1]["id"] if events else args.after_event_id,
        "count": len(events),
    }


@_tool(only_reads=True)
async def list_runs(rest: Rest, args: RunListing) -> Any:
    """List the newest runs."""
    runs = (await rest("GET", "runs", conversation_id=args.conversation_id, limit=args.limit))["runs"]
    return [{"id": run["id"], "status": run["status"]} for run in runs]


@_tool(only_reads=True)
async def get_conversation(rest: Rest, args: OfConversation) -> Any:
    """Get a conversation's messages."""
    return {"conversation_id": args.conversation_id, **await rest("GET", f"{args.path}/messages")}


@_tool(only_reads=False)
async def compact_conversation(rest: Rest, args: Compacting) -> Any:
    """Replace a conversation's early messages with a summary."""
    keep = args.keep_from_step
    if keep is None:
        keep = max(0, len((await rest("GET", f"{args.path}/messages"))["messages"]) - DEFAULT_KEEP_LAST)
    return await rest("POST", f"{args.path}/compact", {"keep_from_step": keep, "summary": args.summary})


@_tool(only_reads=True)
async def search_conversations(rest: Rest, args: Searching) -> Any:
    """Search the text of all conversations."""
    return await rest("GET", "conversations/search", q=args.query)


def _command(name: str, route: str, body: type[Asked], description: str) -> None:
    async def send(rest: Rest, args: OfRun) -> Any:
        await rest("POST", f"runs/{args.run_id}/{route}", _body(args))
        return {"run_id": args.run_id, "ok": True}

    args = msgspec.defstruct(name, [("run_id", RunId)], bases=(body,), kw_only=True)
    TOOLS[name] = McpTool(description, args, send, only_reads=False)  # type: ignore[arg-type]


def _reading(name: str, path: str, args: type[Asked], description: str) -> None:
    async def read(rest: Rest, args: Asked) -> Any:
        return await rest("GET", path.format_map(msgspec.structs.asdict(args)))

    TOOLS[name] = McpTool(description, args, read, only_reads=True)


_command("cancel_run", "cancel", Asked, "Cancel a run.")
_command("approve_run", "approve", Decision, "Approve the tool call for which a run waits.")
_command("deny_run", "deny", Decision, "Deny the tool call for which a run waits.")
_command("steer_run", "steer", Steering, "Send an active run a message, which it reads before its next step.")
_command("submit_user_input", "input", Answers, "Answer a run's questions, each by its id or its text.")
_command("compact_run", "compact", CompactRequest, "Shorten an active run's history.")
_reading("get_run_input", "runs/{run_id}/input", OfRun, "Get the questions for which a run waits.")
_reading("get_run_todos", "runs/{run_id}/todos", OfRun, "Get a run's todo list.")
_reading("get_run_summary", "runs/{run_id}/summary", OfRun, "Get an ended run's steps, tokens, cost and tool calls.")
_reading("get_run_context", "runs/{run_id}/context", OfRun, "See how full a run's context window is.")
for _kind in ("models", "providers", "profiles", "tools", "skills", "conversations"):
    _reading(f"list_{_kind}", _kind, Asked, f"List the server's {_kind}.")
