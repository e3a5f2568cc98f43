"""Showing the events of a run or workflow at the terminal."""

import json
import sys
from contextlib import suppress
from typing import Any

import click

from harness.cli.terminal import note, one_line, safe
from harness.shapes.runs import Event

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
