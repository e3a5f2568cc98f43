"""Following a run or workflow at the terminal: showing its events, and putting its questions."""

import json
import math
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import click

from harness.cli.terminal import CANCELLED, FAILED, INTERRUPTED, note, one_line, print_json, safe
from harness.client.clients import Client
from harness.client.exchange import ApiError, Unreachable
from harness.shapes.runs import CheckpointInfo, Event

LOOK_SECONDS = 0.5
"""A subagent's question is not in its parent's stream, so questions are also looked for."""
ASKING = ("tool.approval_required", "run.waiting_for_user", "workflow.question")
MAIN_ARGUMENTS = ("command", "path", "pattern", "query", "url", "prompt", "task", "name")


def describe_call(tool: str, arguments: str) -> str:
    with suppress(ValueError, AttributeError):
        given = json.loads(arguments)
        arguments = str(next(filter(None, map(given.get, MAIN_ARGUMENTS)), arguments))
    return one_line(f"{tool} {arguments}")


class Screen:
    """A pipe gets only the final answer, as text that a retry voids cannot be taken back from it."""

    def __init__(self) -> None:
        self._streams_to_stdout = sys.stdout.isatty()
        self._in_line = False
        self._streamed = ""

    def show(self, event: Event) -> None:
        payload = event.payload
        match event.type:
            case "llm.turn.requested":
                self._streamed = ""
            case "assistant.message.delta":
                self._streamed += payload["content"]
                self._write(payload["content"], err=not self._streams_to_stdout)
            case "tool.call.started":
                self.say(f"● {describe_call(payload['tool'], payload['arguments'])}", fg="cyan")
            case "tool.output.delta":
                self.say(f"  {one_line(payload['content'], 200)}", dim=True)
            case "tool.call.completed" if payload.get("error"):
                self.say(f"  {one_line(payload['error'], 300)}", fg="red")
            case "tool.call.blocked":
                self.say(f"● {payload['tool']} was blocked: {payload['reason']}", fg="red")
            case "llm.turn.interrupted":
                self.say(
                    f"↻ cut off ({payload.get('error') or payload['reason']}); asking the model again", fg="yellow"
                )
            case "prompt.warning" | "workflow.warning":
                self.say(f"! {payload['message']}", fg="yellow")
            case "run.completed":
                self._finish(payload)
            case "run.failed" | "workflow.failed":
                self.say(f"Failed: {payload['error']}", fg="red")
            case "run.cancelled":
                self.say("Cancelled.", fg="yellow")
            case kind if kind.startswith("workflow."):
                about = (payload.get(name) for name in ("phase", "label", "step_id", "message", "error"))
                self.say(one_line(" ".join([kind.removeprefix("workflow."), *filter(None, about)]), 300), dim=True)

    def say(self, text: str, **style: Any) -> None:
        self.end_line()
        note(text, **style)

    def end_line(self) -> None:
        if self._in_line:
            self._write("\n", err=not self._streams_to_stdout)

    def _write(self, text: str, *, err: bool) -> None:
        click.echo(safe(text), nl=False, err=err)
        self._in_line = not text.endswith("\n")

    def _finish(self, payload: dict[str, Any]) -> None:
        if (unseen := payload["output"].removeprefix(self._streamed)) and (self._streamed or self._streams_to_stdout):
            self._write(unseen, err=not self._streams_to_stdout)
        self.end_line()
        if not self._streams_to_stdout:
            sys.stdout.write(payload["output"].removesuffix("\n") + "\n")
            sys.stdout.flush()
        if payload.get("out_of_budget") or payload.get("truncated"):
            self.say("It reached its limit of cost or tokens before it had a whole answer.", fg="red")
        tokens, cost = payload["usage_totals"]["total_tokens"], payload["cost_totals"]["cost_usd_total"]
        self.say(f"{payload['step']} steps, {tokens} tokens, ${cost:.4f}", dim=True)


def exit_code(last: Event) -> int:
    if last.type == "run.cancelled" or last.payload.get("cancelled"):
        return CANCELLED
    incomplete = last.payload.get("out_of_budget") or last.payload.get("truncated")
    return FAILED if incomplete or last.type.endswith(".failed") else 0


class Watcher:
    def __init__(self, client: Client, run_id: str, *, as_json: bool, in_charge: bool) -> None:
        """One that is in charge puts the questions, and cancels on Ctrl-C."""
        self._client = client
        self._run_id = run_id
        self._of_run = run_id.startswith("run_")
        self._as_json = as_json
        self._in_charge = in_charge
        self._screen = Screen()
        self._asked: set[str] = set()
        self._news: queue.Queue[Event | Exception | None] = queue.Queue(10_000)
        self._last: Event | None = None

    def follow(self) -> int:
        """To the end, for however long the server is away. It gives the exit code."""
        self._client.patience = math.inf
        threading.Thread(target=self._listen, daemon=True).start()
        try:
            return self._show_all()
        except (KeyboardInterrupt, click.Abort):
            if self._in_charge:
                self._in_charge = False
                self._screen.say("Cancelling; Ctrl-C again leaves without waiting.", fg="yellow")
                with suppress(KeyboardInterrupt):
                    (self._client.cancel if self._of_run else self._client.cancel_workflow)(self._run_id)
                    self._show_all()
            return INTERRUPTED

    def _listen(self) -> None:
        try:
            for event in (self._client.events if self._of_run else self._client.workflow_events)(self._run_id):
                self._news.put(event)
            self._news.put(None)
        except Exception as error:
            self._news.put(error)

    def _events(self) -> Iterator[Event]:
        while True:
            try:
                news = self._news.get(timeout=LOOK_SECONDS)
            except queue.Empty:
                self._put_questions()
                continue
            if isinstance(news, Exception):
                raise news
            if news is None:
                self._news.put(None)
                return
            yield news

    def _show_all(self) -> int:
        for event in self._events():
            self._last = event
            (print_json if self._as_json else self._screen.show)(event)
            if event.type in ASKING:
                self._put_questions()
        assert self._last
        return exit_code(self._last)

    def _put_questions(self) -> None:
        for checkpoint in self._client.pending(self._run_id).checkpoints:
            if checkpoint.id in self._asked:
                continue
            self._asked.add(checkpoint.id)
            self._screen.end_line()
            answer = _answer_to(checkpoint) if self._in_charge else None
            if answer is None:
                note(f"Waiting for an answer to {checkpoint.id}. Give it in the console: harness open", fg="yellow")
                continue
            try:
                self._client.answer(checkpoint.id, answer)
            except (ApiError, Unreachable) as error:
                note(f"The answer was not taken: {error}", fg="yellow")
                self._asked.discard(checkpoint.id)


def _line(prompt: str) -> str:
    click.echo(prompt, nl=False, err=True)
    if not (line := sys.stdin.readline()):
        click.echo(err=True)
        raise EOFError
    return line.strip()


def _answer_to(checkpoint: CheckpointInfo) -> dict[str, Any] | None:
    """None if there is nobody to ask, or it is not a person's to answer."""
    with suppress(EOFError):
        if checkpoint.kind == "approval":
            note(f"{checkpoint.tool} {checkpoint.args}", bold=True)
            return {"approved": _line("Allow this? [y/N] ").lower() in ("y", "yes")}
        if checkpoint.kind == "user_input":
            return {question["id"]: _choice(question) for question in json.loads(checkpoint.questions)}
    return None


def _choice(question: dict[str, Any]) -> str | list[str]:
    labels, several = [option["label"] for option in question["options"]], question.get("multiSelect")
    note(question["question"], bold=True)
    for number, option in enumerate(question["options"], 1):
        note(f"  {number}. {option['label']}  {option.get('description', '')}".rstrip())
    by_text = {str(number): label for number, label in enumerate(labels, 1)} | {each.lower(): each for each in labels}
    while True:
        typed = _line("Choose some, with commas: " if several else "Choose one: ").lower()
        words = [word.strip() for word in typed.split(",")] if several else [typed]
        if all(word in by_text for word in words):
            return [by_text[word] for word in words]
