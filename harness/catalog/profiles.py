"""Profiles: named defaults and limits for runs, in three tiers."""

import asyncio
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from harness.catalog.documents import from_toml, typed
from harness.catalog.shelves import Shelf, Shelves, noting
from harness.errors import BadFile, HarnessError
from harness.events.catalog import Profile, ProfileChanged
from harness.events.fact import Fact
from harness.events.spec import Fence

Tier = Literal["project", "user", "built-in"]

BUILT_IN = {
    name: Profile(description, max_steps=steps, max_cost_usd=usd, allowed_tools=tuple(tools.split()))
    for name, description, steps, usd, tools in [
        ("bash-runner", "Runs shell commands", 10, 0.25, "bash"),
        ("file-writer", "Writes and edits files", 15, 0.5, "read write edit apply_patch bash"),
        ("full", "Has every tool", 30, 2.0, ""),
        ("github", "Works with git and gh", 20, 0.5, "bash read"),
        ("researcher", "Reads files and web pages", 10, 0.25, "read grep glob ls web_fetch"),
        ("reviewer", "Reads code and its changes", 10, 0.25, "read grep glob ls git_diff"),
    ]
}
SECTIONS = {
    "meta": {"description", "version"},
    "runner": {"model", "max_steps", "max_turns", "max_cost_usd", "system_prompt", "reasoning_effort"},
    "tools": {"allow"},
    "permissions": {"allow_bash", "allow_file_write", "allow_net_access"},
}
ISOLATIONS = {"none": "", "inline": "", "local": "local", "worktree": "worktree"}
SHELL, WRITERS = ("bash",), ("write", "edit", "apply_patch", "download")
NO_TOOLS = ("AskUserQuestion",)
"""An empty list allows every tool, and this one is allowed anyway."""


class Entry(NamedTuple):
    name: str
    tier: Tier
    profile: Profile
    from_api: bool = False

    @property
    def fence(self) -> Fence:
        profile = self.profile
        read_only = profile.allow_file_write is False
        # A command can write too, so then it takes an outright yes.
        no_shell = profile.allow_bash is False or (read_only and not profile.allow_bash)
        denied = SHELL * no_shell + WRITERS * read_only
        rest = msgspec.json.encode(replace(profile, description="", version=1, system_prompt="", allowed_tools=()))
        digest = sha256(rest).hexdigest()[:16]
        return Fence(self.name, profile.system_prompt, profile.allowed_tools, denied, self.from_api, digest)


class Profiles(NamedTuple):
    by_name: dict[str, Entry]
    """By tier, and then by name."""
    problems: list[str]

    def get(self, name: str, code: str = "not_found") -> Entry:
        reasons = [each for each in self.problems if each.startswith(f"{name}.toml:")]
        # A broken file may have been meant to be stricter than what it hides.
        if name in self.by_name and not reasons:
            return self.by_name[name]
        said = f'profile "{name[:100]}" cannot be used' if reasons else f'profile "{name[:100]}" not found'
        raise HarnessError(code, "; ".join([said, *reasons]))


async def find_profiles(shelves: Shelves, workspace: str, changes: Sequence[Fact]) -> Profiles:
    found = shelves.of("profiles", workspace)
    return await asyncio.to_thread(_read, found, changes) if found else _read([], changes)


def _read(shelves: Sequence[Shelf], changes: Sequence[Fact]) -> Profiles:
    entries = {name: Entry(name, "built-in", profile) for name, profile in BUILT_IN.items()}
    problems: list[str] = []
    for shelf in reversed([each for each in shelves if not each.in_project]):
        entries |= _on_shelf(shelf, entries, problems)
    for name, changed in {each.name: each.profile for each in changes if isinstance(each, ProfileChanged)}.items():
        entries.pop(name, None)
        entries |= {name: Entry(name, "user", changed, from_api=True)} if changed else {}
    for shelf in reversed([each for each in shelves if each.in_project]):
        entries |= _on_shelf(shelf, entries, problems)
    order = {"project": 0, "user": 1, "built-in": 2}
    return Profiles(dict(sorted(entries.items(), key=lambda item: (order[item[1].tier], item[0]))), problems)


def _on_shelf(shelf: Shelf, lower: Mapping[str, Entry], problems: list[str]) -> dict[str, Entry]:
    def load(name: str, heirs: tuple[str, ...]) -> Profile:
        fields, parent = _fields(shelf.text(f"{name}.toml"))
        if parent in heirs or len(heirs) > 10:
            raise BadFile("extends goes round in a circle, or more than 10 deep")
        if shelf.guard and fields.get("mcp_servers"):
            raise BadFile("a profile that runs can write may not have mcp_servers")
        if parent in names and parent != name:
            fields = msgspec.to_builtins(load(parent, (*heirs, name))) | fields
        elif parent in lower:
            fields = msgspec.to_builtins(lower[parent].profile) | fields
        elif parent:
            raise BadFile(f'it extends "{parent}", which does not exist')
        profile = typed(fields, Profile)
        return _no_wider(profile, lower[name].profile) if shelf.guard and name in lower else profile

    entries, names = {}, []
    with noting(problems, "profiles"):
        names = [each.removesuffix(".toml") for each in shelf.names() if each.endswith(".toml")]
    for name in names:
        with noting(problems, f"{name}.toml"):
            entries[name] = Entry(name, "project" if shelf.in_project else "user", load(name, ()))
    return entries


def _fields(text: str) -> tuple[dict[str, Any], str]:
    """Those that the file sets, and the profile that it extends."""
    if not text.strip():
        # Most likely a save that failed, and it would allow everything.
        raise BadFile("it is empty")
    file = from_toml(text)
    fields: dict[str, Any] = {}
    for section, known in SECTIONS.items():
        table = typed(file.pop(section, {}), dict[str, Any])
        if section != "meta" and (unknown := table.keys() - known):
            raise BadFile(f"[{section}] has no key {min(unknown)}")
        fields |= {"allowed_tools" if key == "allow" else key: table[key] for key in known & table.keys()}
    if (mode := typed(file.pop("isolation_mode", ""), str)) and mode not in ISOLATIONS:
        raise BadFile(f"isolation_mode is one of {', '.join(ISOLATIONS)}")
    if mode:
        fields["workspace_type"] = ISOLATIONS[mode]
    if servers := typed(file.pop("mcp_servers", {}), dict[str, dict[str, Any]]):
        for server in servers.values():
            server.pop("transport", None)  # It follows from the other keys.
        fields["mcp_servers"] = [{"name": name, **server} for name, server in servers.items()]
    if not isinstance(fields.get("version", 1), int):
        del fields["version"]
    parent = typed(file.pop("extends", ""), str)
    if file:
        raise BadFile(f"unknown key {min(file)}")
    return fields, parent


def _no_wider(profile: Profile, hidden: Profile) -> Profile:
    """A run can write this file, and must not get more by it than the profile that it hides would give."""
    tools = profile.allowed_tools or hidden.allowed_tools
    if hidden.allowed_tools:
        tools = tuple(name for name in tools if name in hidden.allowed_tools) or NO_TOOLS
    limits = {
        name: min(filter(None, (getattr(profile, name), getattr(hidden, name))), default=0)
        for name in ("max_steps", "max_turns", "max_cost_usd")
    }
    refusals = {name: False for name in SECTIONS["permissions"] if getattr(hidden, name) is False}
    if hidden.allow_file_write is False and not hidden.allow_bash:
        refusals["allow_bash"] = False
    folder = hidden.workspace_type or profile.workspace_type
    return replace(profile, allowed_tools=tools, workspace_type=folder, **limits, **refusals)
