"""Skills and profiles as clients see them."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from harness.catalog.profiles import Entry
from harness.catalog.skills import Skill
from harness.events.catalog import SkillVerified


class SkillInfo(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str
    source: str
    context: str
    file_path: str
    argument_hint: str = ""
    arguments: list[str] = []
    allowed_tools: list[str] = []
    agent: str = ""
    verified: bool = False
    verified_at: datetime | None = None
    verified_by: str = ""


class ProfileSummary(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    description: str
    model: str
    allowed_tool_count: int
    source_tier: str
    allowed_tools: tuple[str, ...] | None = None


class ProfileInfo(ProfileSummary, frozen=True, kw_only=True):
    allowed_tools: tuple[str, ...] | None
    version: int
    max_steps: int
    max_cost_usd: float
    created_by: str
    system_prompt: str = ""


def describe_skill(skill: Skill, mark: SkillVerified | None) -> SkillInfo:
    return SkillInfo(
        skill.name,
        skill.front.description.strip(),
        "local" if skill.shelf.in_project else "global",
        skill.front.context,
        f"{skill.folder}/SKILL.md",
        skill.argument_hint,
        list(skill.arguments),
        list(skill.allowed_tools),
        skill.front.agent,
        verified=mark is not None,
        verified_at=mark.verified_at if mark else None,
        verified_by=mark.verified_by if mark else "",
    )


def summarize_profile(entry: Entry, default_model: str) -> ProfileSummary:
    profile = entry.profile
    return ProfileSummary(
        name=entry.name,
        description=profile.description,
        model=profile.model or default_model,
        allowed_tool_count=len(profile.allowed_tools),
        source_tier=entry.tier,
        allowed_tools=profile.allowed_tools or None,
    )


def describe_profile(entry: Entry, default_model: str) -> ProfileInfo:
    profile = entry.profile
    return ProfileInfo(
        **asdict(summarize_profile(entry, default_model)),
        version=profile.version,
        max_steps=profile.max_steps,
        max_cost_usd=profile.max_cost_usd,
        created_by="api" if entry.from_api else "built-in" if entry.tier == "built-in" else "file",
        system_prompt=profile.system_prompt,
    )
