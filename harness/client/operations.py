"""Each thing that a client can do, written once as the request that does it."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping, Sequence
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar, overload
from urllib.parse import quote
from uuid import uuid4

import msgspec

from harness.client.exchange import ApiError, Ask, Follow
from harness.events.keys import Scope
from harness.shapes.automation import ExecutionInfo, ExecutionList, JobInfo, JobList, JobRequest, WorkerList
from harness.shapes.conversations import ConversationFork, ConversationList, Messages, SearchResults
from harness.shapes.requests import RunRequest
from harness.shapes.runs import Accepted, CheckpointPage, Done, Event, Fork, RunInfo, RunPage, RunSummary
from harness.shapes.server import Diagnosis, KeyList, NewKey, ProviderList, ServerInfo, UsageReport
from harness.shapes.workflows import WorkflowList, WorkflowPage, WorkflowRun

if TYPE_CHECKING:
    from harness.client.clients import AsyncClient, Client

P = ParamSpec("P")
T = TypeVar("T")

NOTHING = type(None)
WAIT_SECONDS = 20
"""Short enough for any proxy."""
SCRIPTS, SCRIPT_RUNS = "/v1/script-workflows", "/v1/script-workflow-runs"


class Operation(Generic[P, T]):
    """A method that gives its answer on a `Client`, and an awaitable of it on an `AsyncClient`."""

    def __init__(self, build: Callable[Concatenate[Any, P], Ask[T]]) -> None:
        self._build = build

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return _bound(self._build, client, "send")


class Streaming(Generic[P]):
    def __init__(self, build: Callable[Concatenate[Any, P], Follow]) -> None:
        self._build = build

    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, Generator[Event, None, None]]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, AsyncGenerator[Event, None]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return _bound(self._build, client, "follow")


def _bound(build: Callable[..., Any], client: Any, performer: str) -> Any:
    if client is None:
        return build
    return wraps(build.__get__(client))(
        lambda *args, **named: getattr(client, performer)(build(client, *args, **named))
    )


def _part(name: str) -> str:
    if not name:
        raise ApiError(404, "not_found", "an id or name cannot be empty")
    return quote(name, "").replace(".", "%2E")


def _once(path: str, answer: type[T], body: object, key: str) -> Ask[T]:
    return Ask("POST", path, answer, body, headers={"idempotency-key": key or str(uuid4())}, repeatable=True)


def _waiting(path: str, answer: type[T]) -> Ask[T]:
    def has_ended(run: Any) -> bool:
        return run.status in ("completed", "failed", "cancelled")

    return Ask("GET", f"{path}/wait", answer, query={"seconds": WAIT_SECONDS}, is_final=has_ended)


def _following(path: str, after: str) -> Ask[Any]:
    return Ask("GET", f"{path}/events", object, headers={"last-event-id": after} if after else {})


class Operations:
    @Operation
    def request(self, /, method: str, path: str, body: object = None, **query: Any) -> Ask[Any]:
        """Any route that answers with JSON."""
        return Ask(method.upper(), path, object, body, query)

    # Runs

    @Operation
    def start(self, /, prompt: str | RunRequest, *, idempotency_key: str = "", **fields: Any) -> Ask[Accepted]:
        """Start a run. `fields` are those of a `RunRequest`."""
        asked = {"prompt": prompt} if isinstance(prompt, str) else msgspec.to_builtins(prompt)
        return _once("/v1/runs", Accepted, asked | fields, idempotency_key)

    @Operation
    def continue_run(self, /, run_id: str, prompt: str, *, idempotency_key: str = "", **fields: Any) -> Ask[Accepted]:
        return _once(f"/v1/runs/{_part(run_id)}/continue", Accepted, {"prompt": prompt, **fields}, idempotency_key)

    @Streaming
    def events(self, run_id: str, after: str = "") -> Follow:
        """A run's events to its end, each once, from the first or after the one with this id."""
        return Follow(_following(f"/v1/runs/{_part(run_id)}", after))

    @Operation
    def wait(self, run_id: str) -> Ask[RunInfo]:
        """The run once it has ended, however it did."""
        return _waiting(f"/v1/runs/{_part(run_id)}", RunInfo)

    @Operation
    def get_run(self, run_id: str) -> Ask[RunInfo]:
        return Ask("GET", f"/v1/runs/{_part(run_id)}", RunInfo)

    @Operation
    def runs(
        self, *, status: str = "", conversation_id: str = "", limit: int | None = None, cursor: str = ""
    ) -> Ask[RunPage]:
        query = {"status": status, "conversation_id": conversation_id, "limit": limit, "cursor": cursor}
        return Ask("GET", "/v1/runs", RunPage, query=query)

    @Operation
    def summary(self, run_id: str) -> Ask[RunSummary]:
        return Ask("GET", f"/v1/runs/{_part(run_id)}/summary", RunSummary)

    @Operation
    def steer(self, run_id: str, prompt: str, *, idempotency_key: str = "") -> Ask[Done]:
        return _once(f"/v1/runs/{_part(run_id)}/steer", Done, {"prompt": prompt}, idempotency_key)

    @Operation
    def cancel(self, run_id: str) -> Ask[Done]:
        return Ask("POST", f"/v1/runs/{_part(run_id)}/cancel", Done, repeatable=True)

    @Operation
    def fork(self, run_id: str, step: int, *, prompt: str = "", model: str = "", system_prompt: str = "") -> Ask[Fork]:
        """Start a run from the history after a step of another."""
        changes = {"prompt": prompt, "model": model, "system_prompt": system_prompt}
        return Ask(
            "POST", "/v1/runs/replay", Fork, {"mode": "fork", "rollout_path": run_id, "fork_step": step} | changes
        )

    @Operation
    def pending(self, run_id: str = "", *, cursor: str = "") -> Ask[CheckpointPage]:
        """What waits for an answer: in a run or workflow and all below it, or in the whole tenant."""
        return Ask(
            "GET", "/v1/checkpoints", CheckpointPage, query={"run_id": run_id, "status": "pending", "cursor": cursor}
        )

    @Operation
    def answer(self, checkpoint_id: str, payload: Mapping[str, Any]) -> Ask[Done]:
        """With `{"approved": …}`, the answers by question, a tool's result or a gate's payload."""
        return Ask("POST", f"/v1/checkpoints/{_part(checkpoint_id)}/resume", Done, {"payload": payload})

    # Conversations

    @Operation
    def conversations(self, *, limit: int | None = None, offset: int = 0) -> Ask[ConversationList]:
        return Ask("GET", "/v1/conversations", ConversationList, query={"limit": limit, "offset": offset})

    @Operation
    def search(self, words: str, *, limit: int | None = None) -> Ask[SearchResults]:
        return Ask("GET", "/v1/conversations/search", SearchResults, query={"q": words, "limit": limit})

    @Operation
    def messages(self, conversation_id: str) -> Ask[Messages]:
        return Ask("GET", f"/v1/conversations/{_part(conversation_id)}/messages", Messages)

    @Operation
    def fork_conversation(self, conversation_id: str) -> Ask[ConversationFork]:
        return Ask("POST", f"/v1/conversations/{_part(conversation_id)}/fork", ConversationFork)

    @Operation
    def delete_conversation(self, conversation_id: str) -> Ask[dict[str, bool]]:
        return Ask("DELETE", f"/v1/conversations/{_part(conversation_id)}", dict[str, bool], repeatable=True)

    # Workflows

    @Operation
    def workflows(self, *, yaml: bool = False) -> Ask[WorkflowList]:
        return Ask("GET", "/v1/workflows" if yaml else SCRIPTS, WorkflowList)

    @Operation
    def start_workflow(
        self,
        /,
        name: str,
        args: Mapping[str, Any] = {},
        *,
        yaml: bool = False,
        idempotency_key: str = "",
        **fields: Any,
    ) -> Ask[Accepted]:
        path, body = ("/v1/workflows", {"input": args}) if yaml else (SCRIPTS, {"args": args})
        return _once(f"{path}/{_part(name)}/runs", Accepted, body | fields, idempotency_key)

    @Operation
    def workflow_runs(
        self, *, yaml: bool = False, status: str = "", limit: int | None = None, cursor: str = ""
    ) -> Ask[WorkflowPage]:
        query = {"status": status, "limit": limit, "cursor": cursor}
        return Ask("GET", "/v1/workflow-runs" if yaml else SCRIPT_RUNS, WorkflowPage, query=query)

    @Operation
    def get_workflow_run(self, run_id: str) -> Ask[WorkflowRun]:
        return Ask("GET", f"{SCRIPT_RUNS}/{_part(run_id)}", WorkflowRun)

    @Operation
    def wait_workflow(self, run_id: str) -> Ask[WorkflowRun]:
        return _waiting(f"{SCRIPT_RUNS}/{_part(run_id)}", WorkflowRun)

    @Streaming
    def workflow_events(self, run_id: str, after: str = "") -> Follow:
        return Follow(_following(f"{SCRIPT_RUNS}/{_part(run_id)}", after), of_workflow=True)

    @Operation
    def resume_workflow(self, run_id: str, args: Mapping[str, Any] | None = None) -> Ask[Accepted]:
        """Try one that failed or was cancelled again."""
        return Ask("POST", f"{SCRIPT_RUNS}/{_part(run_id)}/resume", Accepted, {"args": args})

    @Operation
    def cancel_workflow(self, run_id: str) -> Ask[Accepted]:
        return Ask("POST", f"{SCRIPT_RUNS}/{_part(run_id)}/cancel", Accepted, repeatable=True)

    # Cron and workers

    @Operation
    def jobs(self) -> Ask[JobList]:
        return Ask("GET", "/v1/cron/jobs", JobList)

    @Operation
    def create_job(self, job: JobRequest) -> Ask[JobInfo]:
        return Ask("POST", "/v1/cron/jobs", JobInfo, job)

    @Operation
    def get_job(self, name: str) -> Ask[JobInfo]:
        return Ask("GET", f"/v1/cron/jobs/{_part(name)}", JobInfo)

    @Operation
    def update_job(self, name: str, changes: JobRequest) -> Ask[JobInfo]:
        return Ask("PATCH", f"/v1/cron/jobs/{_part(name)}", JobInfo, changes)

    @Operation
    def delete_job(self, name: str) -> Ask[None]:
        return Ask("DELETE", f"/v1/cron/jobs/{_part(name)}", NOTHING)

    @Operation
    def run_job(self, name: str) -> Ask[ExecutionInfo]:
        return Ask("POST", f"/v1/cron/jobs/{_part(name)}/run", ExecutionInfo)

    @Operation
    def executions(self, name: str, *, limit: int | None = None, offset: int = 0) -> Ask[ExecutionList]:
        return Ask(
            "GET", f"/v1/cron/jobs/{_part(name)}/executions", ExecutionList, query={"limit": limit, "offset": offset}
        )

    @Operation
    def workers(self) -> Ask[WorkerList]:
        return Ask("GET", "/v1/relay/workers", WorkerList)

    # The server

    @Operation
    def server(self) -> Ask[ServerInfo]:
        return Ask("GET", "/v1/server", ServerInfo)

    @Operation
    def checks(self) -> Ask[Diagnosis]:
        return Ask("GET", "/v1/server/checks", Diagnosis)

    @Operation
    def providers(self) -> Ask[ProviderList]:
        return Ask("GET", "/v1/providers", ProviderList)

    @Operation
    def usage(self, *, days: int | None = None, interval: str = "") -> Ask[UsageReport]:
        return Ask("GET", "/v1/usage", UsageReport, query={"days": days, "interval": interval})

    @Operation
    def keys(self) -> Ask[KeyList]:
        return Ask("GET", "/v1/keys", KeyList)

    @Operation
    def create_key(
        self, name: str, scopes: Sequence[Scope], *, tenant_id: str = "", expires_at: datetime | None = None
    ) -> Ask[NewKey]:
        return Ask(
            "POST",
            "/v1/keys",
            NewKey,
            {"name": name, "scopes": scopes, "tenant_id": tenant_id, "expires_at": expires_at},
        )

    @Operation
    def revoke_key(self, key_id: str) -> Ask[None]:
        return Ask("DELETE", f"/v1/keys/{_part(key_id)}", NOTHING)
