"""Following a run or workflow at the terminal: showing its events, and putting its questions."""

import json
import math
import os
import queue
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from harness.cli.keyboard import Keyboard, Withdrawn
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
            case "run.failed" | "workflow.failed" if not payload.get("cancelled"):
                self.say(f"Failed: {payload['error']}", fg="red")
            case "run.cancelled" | "workflow.failed":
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
    def __init__(
        self, client: Client, run_id: str, *, as_json: bool, keyboard: Keyboard | None, after: str = ""
    ) -> None:
        """With a keyboard it is in charge: it puts the questions, and cancels on Ctrl-C."""
        self._client = client
        self._run_id = run_id
        self._of_run = run_id.startswith("run_")
        self._keyboard = keyboard
        self._screen = Screen()
        self._show: Callable[[Event], None] = print_json if as_json else self._screen.show
        self._asked: set[str] = set()
        self._news: queue.SimpleQueue[Event | Exception | None] = queue.SimpleQueue()
        self._last: Event | None = None
        self._told_of_trouble = False
        client.patience, client.on_trouble = math.inf, self._tell_of_trouble
        threading.Thread(target=self._listen, args=[after], daemon=True).start()

    def follow(self) -> int:
        """To the end, for however long the server is away. It gives the exit code."""
        try:
            return self._show_all()
        except KeyboardInterrupt:
            pass
        except OSError as error:
            self._show = lambda event: None
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self._screen.say(f"Its output cannot be written: {error.strerror}", fg="red")
        return self.cancel() if self._keyboard else INTERRUPTED

    def cancel(self) -> int:
        self._keyboard = None
        self._screen.say("Cancelling; Ctrl-C leaves without waiting.", fg="yellow")
        try:
            (self._client.cancel if self._of_run else self._client.cancel_workflow)(self._run_id)
        except KeyboardInterrupt:
            command = "runs" if self._of_run else "workflows"
            note(f"It was not cancelled. To do so: harness {command} cancel {self._run_id}", fg="red")
            raise
        self._show_all()
        return INTERRUPTED

    def _tell_of_trouble(self, error: Exception) -> None:
        if not self._told_of_trouble:
            self._told_of_trouble = True
            self._screen.say("The server is away; waiting for it.", fg="yellow")

    def _listen(self, after: str) -> None:
        try:
            for event in (self._client.events if self._of_run else self._client.workflow_events)(self._run_id, after):
                self._told_of_trouble = False
                self._news.put(event)
            self._news.put(None)
        except Exception as error:
            self._news.put(error)

    def _show_all(self) -> int:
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
                assert self._last
                return exit_code(self._last)
            self._last = news
            self._show(news)
            if news.type in ASKING:
                self._put_questions()

    def _pending(self) -> dict[str, CheckpointInfo]:
        return {each.id: each for each in self._client.pending(self._run_id).checkpoints}

    def _put_questions(self) -> None:
        for checkpoint in self._pending().values():
            if checkpoint.id not in self._asked:
                self._screen.end_line()
                try:
                    self._put(checkpoint)
                    self._asked.add(checkpoint.id)
                except (ApiError, Unreachable, Withdrawn) as error:
                    note(f"No answer was taken: {error}", fg="yellow")

    def _put(self, checkpoint: CheckpointInfo) -> None:
        if self._keyboard and (answer := self._keyboard.answer(checkpoint, lambda: checkpoint.id in self._pending())):
            self._client.answer(checkpoint.id, answer)
        else:
            note(f"Waiting for an answer to {checkpoint.id}. Give it in the console: harness open", fg="yellow")
