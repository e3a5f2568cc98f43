"""`{{ path }}` in a definition. What is put in is never expanded again, and never becomes shell code."""

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from harness.errors import WorkflowError

PLACEHOLDER = re.compile(r"\{\{\s*(\w[\w.-]*)\s*\}\}")
CHARACTERS = re.compile(r"\\?.", re.DOTALL)
# After any of these, we cannot tell how the shell will read a value, and it may read it twice.
UNCLEAR = re.compile(r"<<|\$[({[]|\(\(|\[\[|[`#]|\$'|\b(eval|let|declare|trap|su|watch|(ba|z|da|k|s)?sh)\s")
REFERENCES = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}
# A value can be used many times over, and then again in the next round of a loop.
MAX_CHARACTERS = 16 << 20

Lookup = Callable[[str], Any]


def paths_in(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from paths_in(each)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def fill(template: Any, lookup: Lookup) -> Any:
    return _fill(template, _bounded(lookup))


def fill_arguments(tool: str, template: dict[str, Any], lookup: Lookup) -> dict[str, Any]:
    arguments: dict[str, Any] = fill(template, lookup)
    command = template.get("command")
    # A command that is nothing but a placeholder is meant to be given whole.
    if tool == "bash" and isinstance(command, str) and not PLACEHOLDER.fullmatch(command.strip()):
        arguments["command"] = _fill_command(command, lookup)
    return arguments


def _bounded(lookup: Lookup) -> Callable[[str], str]:
    room = MAX_CHARACTERS

    def text_at(path: str) -> str:
        nonlocal room
        room -= len(text := as_text(lookup(path)))
        if room < 0:
            raise WorkflowError(f"with {path}, a step's values come to more than {MAX_CHARACTERS} characters")
        return text

    return text_at


def _fill(template: Any, text_at: Callable[[str], str]) -> Any:
    if isinstance(template, dict):
        return {key: _fill(each, text_at) for key, each in template.items()}
    if isinstance(template, list):
        return [_fill(each, text_at) for each in template]
    return PLACEHOLDER.sub(lambda found: text_at(found[1]), template) if isinstance(template, str) else template


def _fill_command(command: str, lookup: Lookup) -> str:
    """Any value but a plain word goes in by a variable, which the shell does not parse."""
    settings: list[str] = []
    unclear, quote, scanned = UNCLEAR.search(command), "", 0

    def reference(found: re.Match[str]) -> str:
        nonlocal quote, scanned
        quote, last = _ending(quote, command[scanned : found.start()])
        scanned = found.end()
        if last in ("$", "\\") and quote != "'":
            raise WorkflowError(f"the {last} before {found[0]} would change its value; remove it, or write \\{last}")
        if shlex.quote(text := as_text(lookup(found[1]))) == text:
            return text
        if unclear and unclear.end() <= found.start():
            raise WorkflowError(
                f'{found[0]} comes after "{unclear[0].strip()}" and is more than a plain word; '
                f'begin the command with v={found[0]} on a line of its own, and use "$v"'
            )
        settings.append(f"{(name := f'HARNESS_{len(settings)}')}={shlex.quote(text)}\n")
        return REFERENCES[quote] % name

    filled = PLACEHOLDER.sub(reference, command)
    return "".join(settings) + filled


def _ending(quote: str, text: str) -> tuple[str, str]:
    """The quote that is open after the text, and its last character with any backslash that escapes it."""
    mark = ""
    for mark in CHARACTERS.findall(text):
        if mark == quote or (quote == "'" and mark == "\\'"):
            quote = ""
        elif not quote and mark in ("'", '"'):
            quote = mark
    return quote, mark
