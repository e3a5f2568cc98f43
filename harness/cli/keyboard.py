"""Asking the person at the terminal."""

import json
import os
import select
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from harness.cli.terminal import note
from harness.shapes.runs import CheckpointInfo

LOOK_SECONDS = 0.5


class Withdrawn(Exception): ...


class Keyboard:
    """Standard input; once that has ended, as after a piped prompt, the terminal if there is one."""

    def __init__(self) -> None:
        self._input = 0

    def answer(self, checkpoint: CheckpointInfo, still_open: Callable[[], bool]) -> dict[str, Any] | None:
        """None if there is nobody to ask, or it is not a person's to answer."""
        with suppress(EOFError):
            if checkpoint.kind == "approval":
                note(f"{checkpoint.tool} {checkpoint.args}", bold=True)
                return {"approved": self._line("Allow this? [y/N] ", still_open) in ("y", "yes")}
            if checkpoint.kind == "user_input":
                return {each["id"]: self._choice(each, still_open) for each in json.loads(checkpoint.questions)}
        return None

    def _choice(self, question: dict[str, Any], still_open: Callable[[], bool]) -> list[str]:
        labels, several = [option["label"] for option in question["options"]], question.get("multiSelect")
        note(question["question"], bold=True)
        for number, option in enumerate(question["options"], 1):
            note(f"  {number}. {option['label']}  {option.get('description', '')}".rstrip())
        by_text = {str(number): label for number, label in enumerate(labels, 1)} | {
            each.lower(): each for each in labels
        }
        while True:
            typed = self._line("Choose some, with commas: " if several else "Choose one: ", still_open)
            words = [word.strip() for word in typed.split(",")] if several else [typed]
            if all(word in by_text for word in words):
                return [by_text[word] for word in words]

    def _line(self, prompt: str, still_open: Callable[[], bool]) -> str:
        if os.isatty(self._input):
            termios.tcflush(self._input, termios.TCIFLUSH)  # Nobody can answer what they have not seen.
        click.echo(prompt, nl=False, err=True)
        line = b""
        while not line.endswith(b"\n"):
            if not select.select([self._input], [], [], LOOK_SECONDS)[0]:
                if not still_open():
                    click.echo(err=True)
                    raise Withdrawn("it is no longer asked")
            elif letter := os.read(self._input, 1):
                line += letter
            elif line:
                break
            else:
                click.echo(err=True)
                self._turn_to_the_terminal()
                return self._line(prompt, still_open)
        return line.decode(errors="replace").strip().lower()

    def _turn_to_the_terminal(self) -> None:
        if os.isatty(self._input) or not os.isatty(2):
            raise EOFError
        self._input = os.open(os.ttyname(2), os.O_RDONLY | os.O_NOCTTY)
