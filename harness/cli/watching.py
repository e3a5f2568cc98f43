"""Following a run or workflow at the terminal: putting its questions, and cancelling it on Ctrl-C."""

import math
import os
import queue
import sys
import threading
from collections.abc import Callable

from harness.cli.keyboard import Keyboard, Withdrawn
from harness.cli.screen import Screen
from harness.cli.terminal import CANCELLED, FAILED, INTERRUPTED, note, print_json
from harness.client.clients import Client
from harness.client.exchange import ApiError, Unreachable
from harness.shapes.runs import CheckpointInfo, Event

LOOK_SECONDS = 0.5
"""A subagent's question is not in its parent's stream, so questions are also looked for."""
ASKING = ("tool.approval_required", "run.waiting_for_user", "workflow.question")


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
