"""Filling a skill's text in. Commands are found before arguments go in, so an argument is never code."""

import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence

from harness.catalog.skills import Skill
from harness.errors import invalid

# Fences and inline code are matched only to pass over them.
CODE_OR_COMMAND = re.compile(
    r"^[ \t]*(`{3,}+|~{3,}+)[^`\n]*$(?s:.*?)(?:^[ \t]*\1|\Z)|(?<!\w)!`([^`\n]+)`|``.{0,500}?``|`[^`\n]*`", re.MULTILINE
)
PLACEHOLDER = re.compile(r"\$(?:\{(\w+)\}|(\w+))", re.ASCII)
MAX_CHARACTERS = 4 << 20
# shlex takes time by the square of a word's length.
MAX_QUOTED_CHARACTERS = 64 * 1024

RunCommand = Callable[[str, Mapping[str, str], Sequence[str]], Awaitable[str]]
"""Gives a command's output. It gets the named values as variables, and the words as `$0`, `$1` and so on."""


def commands_in(skill: Skill) -> list[re.Match[str]]:
    return [found for found in CODE_OR_COMMAND.finditer(skill.body) if found[2]]


async def expand(skill: Skill, arguments: str, workspace: str, folder: str, run: RunCommand) -> str:
    words = _split(arguments)
    given = {name: words[at] if at < len(words) else "" for at, name in enumerate(skill.arguments)}
    named = given | {"ARGUMENTS": arguments, "WORKSPACE": workspace, "SKILL_DIR": folder}
    # Past the last word, `$5` is a price or part of a script.
    values = named | {str(at): word for at, word in enumerate(words)}
    room = MAX_CHARACTERS

    def value(found: re.Match[str]) -> str:
        nonlocal room
        text = values.get(found[1] or found[2], found[0])
        room -= len(text)
        if room < 0:
            raise invalid(f'the arguments would add more than {MAX_CHARACTERS} characters to the skill "{skill.name}"')
        return text

    parts: list[str] = []
    at = 0
    for command in commands_in(skill):
        parts += PLACEHOLDER.sub(value, skill.body[at : command.start()]), await run(command[2], named, words)
        at = command.end()
    parts.append(PLACEHOLDER.sub(value, skill.body[at:]))
    used = (braced or bare for braced, bare in PLACEHOLDER.findall(skill.body))
    if arguments.strip() and (values.keys() - {"WORKSPACE", "SKILL_DIR"}).isdisjoint(used):
        parts.append(f"\nARGUMENTS: {arguments}")
    return "".join(parts)


def _split(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments) if len(arguments) <= MAX_QUOTED_CHARACTERS else arguments.split()
    except ValueError:  # An apostrophe, most likely.
        return arguments.split()
