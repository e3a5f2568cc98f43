"""Skills: a folder with a SKILL.md, which has front matter and then instructions."""

import asyncio
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from harness.catalog.documents import from_yaml, typed
from harness.catalog.shelves import Shelf, Shelves, noting
from harness.errors import BadFile, HarnessError

FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?\n)---[ \t]*(?:\n|\Z)", re.DOTALL)
FREE_TEXT = re.compile(r"^(description|argument-hint|when.to.use): +(?![>|])(.+)$", re.MULTILINE)
NAME = re.compile(r"[\w.-]{1,64}")
MAX_FRONT_CHARACTERS = 32 * 1024
LISTED_CHARACTERS, MAX_LISTING_CHARACTERS = 1024, 32 * 1024


class Argument(Struct, frozen=True):
    name: str


class Front(Struct, frozen=True, rename="kebab"):
    """Other programs' keys are ignored."""

    description: Annotated[str, Meta(pattern=r"\S")]
    argument_hint: Any = None
    arguments: str | tuple[str | Argument, ...] | None = None
    allowed_tools: str | tuple[str, ...] | None = None
    context: Literal["conversation", "fork"] = "conversation"
    agent: str = ""
    auto_invoke: bool | Literal["yes", "no"] = True
    disable_model_invocation: bool | Literal["yes", "no"] = False


class Skill(NamedTuple):
    name: str
    shelf: Shelf
    front: Front
    body: str
    digest: str

    @property
    def folder(self) -> str:
        return f"{self.shelf.folder}/{self.name}"

    @property
    def arguments(self) -> list[str]:
        return _words(self.front.arguments)

    @property
    def allowed_tools(self) -> list[str]:
        return _words(self.front.allowed_tools)

    @property
    def argument_hint(self) -> str:
        # `[file]` is meant as text, and is a list to YAML.
        hint = self.front.argument_hint
        return f"[{', '.join(map(str, hint))}]" if isinstance(hint, list) else str(hint or "")

    @property
    def for_models(self) -> bool:
        return self.front.auto_invoke in (True, "yes") and self.front.disable_model_invocation in (False, "no")


class Skills(NamedTuple):
    by_name: dict[str, Skill]
    problems: list[str]

    def get(self, name: str, code: str = "not_found") -> Skill:
        if skill := self.by_name.get(name):
            return skill
        reasons = [each for each in self.problems if each.startswith(f"{name}/")]
        raise HarnessError(code, "; ".join([f'skill "{name[:100]}" not found', *reasons]))

    def changed(self, name: str, digest: str) -> bool:
        return name not in self.by_name or self.by_name[name].digest != digest

    def for_prompt(self, inlined: Sequence[str], *, listed: bool) -> str:
        """The instructions of those named, and a list of the rest."""
        parts = [f"Follow the skill {name}:\n{self.by_name[name].body}" for name in inlined if name in self.by_name]
        listing = "".join(
            f"- {name}: {' '.join(skill.front.description.split())[:LISTED_CHARACTERS]}\n"
            for name, skill in self.by_name.items()
            if listed and skill.for_models and name not in inlined
        )
        if listing := listing[:MAX_LISTING_CHARACTERS].rpartition("\n")[0]:
            parts.append(f"When one of these skills fits the task, load it with the skill tool:\n{listing}")
        return "\n\n".join(parts)


async def find_skills(shelves: Shelves, workspace: str) -> Skills:
    found = shelves.of("skills", workspace)
    return await asyncio.to_thread(_read, found) if found else Skills({}, [])


def _read(shelves: Sequence[Shelf]) -> Skills:
    skills: dict[str, Skill] = {}
    problems: list[str] = []
    for shelf in shelves:
        with noting(problems, "skills"):
            for name in shelf.names():
                if name not in skills and os.path.isdir(f"{shelf.folder}/{name}"):
                    with noting(problems, f"{name}/SKILL.md"):
                        skills[name] = _skill(shelf, name)
    return Skills(dict(sorted(skills.items())), problems)


def _skill(shelf: Shelf, name: str) -> Skill:
    if not NAME.fullmatch(name):
        raise BadFile("its folder's name must be 1 to 64 letters, digits and _.-")
    text = shelf.text(f"{name}/SKILL.md")
    if not (front := FRONT_MATTER.match(text)):
        raise BadFile("it must begin with a description between two lines of ---")
    if front.end() > MAX_FRONT_CHARACTERS:
        raise BadFile(f"its front matter has more than {MAX_FRONT_CHARACTERS} characters")
    return Skill(name, shelf, _front(front[1]), text[front.end() :].strip(), sha256(text.strip().encode()).hexdigest())


@lru_cache(maxsize=1024)
def _front(text: str) -> Front:
    try:
        document = from_yaml(text)
    except BadFile:
        # Other programs read these as text to the end of the line, so people write colons and brackets in them.
        document = from_yaml(
            FREE_TEXT.sub(lambda line: f"{line[1]}: {msgspec.json.encode(line[2].strip()).decode()}", text)
        )
    return typed(document, Front)


def _words(given: str | Sequence[str | Argument] | None) -> list[str]:
    """The names in a list or in text. Other programs narrow a tool in brackets, as in `Bash(git:*)`."""
    text = (
        given
        if isinstance(given, str)
        else " ".join(each if isinstance(each, str) else each.name for each in given or ())
    )
    return list(dict.fromkeys(re.findall(r"[\w-]+", re.sub(r"\([^()]*\)", "", text))))
