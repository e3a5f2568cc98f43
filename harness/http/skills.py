"""/v1/skills and /v1/profiles"""

from msgspec import Struct

from harness.agent.admission import check_tool_names
from harness.catalog.describing import ProfileInfo, ProfileSummary, SkillInfo, describe_profile, summarize_profile
from harness.catalog.service import ProfileEdit
from harness.events.spec import Name
from harness.http.call import Call
from harness.http.routes import BY_TENANT, READ, WRITE, Routes
from harness.shapes.requests import Asked

route = Routes()


class Verification(Asked, frozen=True):
    verified_by: Name = ""


class SkillList(Struct, frozen=True, omit_defaults=True):
    skills: list[SkillInfo]
    problems: list[str] = []


class ProfileList(Struct, frozen=True, omit_defaults=True):
    profiles: list[ProfileSummary]
    count: int
    problems: list[str] = []


class ProfileDone(Struct, frozen=True):
    status: str
    name: str


@route("GET /v1/skills", READ, described=BY_TENANT)
async def list_skills(request: Call) -> SkillList:
    """List the skills."""
    catalog = request.services.world.catalog
    skills = await catalog.skills(request.tenant)
    return SkillList(catalog.describe_skills(request.tenant, *skills.by_name.values()), skills.problems)


@route("GET /v1/skills/{name}", READ, described=BY_TENANT)
async def get_skill(request: Call, name: str) -> SkillInfo:
    """Get a skill, without its text."""
    catalog = request.services.world.catalog
    return catalog.describe_skills(request.tenant, (await catalog.skills(request.tenant)).get(name))[0]


@route("POST /v1/skills/{name}/verify", WRITE, described=BY_TENANT)
async def verify_skill(request: Call, name: str, body: Verification = Verification()) -> SkillInfo:
    """Mark a skill's present text as verified."""
    catalog = request.services.world.catalog
    skill = await catalog.verify_skill(request.tenant, name, body.verified_by or "api")
    return catalog.describe_skills(request.tenant, skill)[0]


@route("GET /v1/profiles", READ, described=BY_TENANT)
async def list_profiles(request: Call) -> ProfileList:
    """List the profiles."""
    world = request.services.world
    profiles = await world.catalog.profiles(request.tenant)
    shown = [summarize_profile(each, world.defaults.model) for each in profiles.by_name.values()]
    return ProfileList(shown, len(shown), profiles.problems)


@route("GET /v1/profiles/{name}", READ, described=BY_TENANT)
async def get_profile(request: Call, name: str) -> ProfileInfo:
    """Get a profile."""
    world = request.services.world
    return describe_profile((await world.catalog.profiles(request.tenant)).get(name), world.defaults.model)


@route(
    "POST /v1/profiles/{name}",
    WRITE,
    status=201,
    described=BY_TENANT,
    errors="validation_error already_exists builtin_protected=409",
)
async def create_profile(request: Call, name: str, body: ProfileEdit) -> ProfileDone:
    """Make a profile."""
    check_tool_names("allowed_tools", body.allowed_tools, request.services.world)
    await request.services.world.catalog.create_profile(request.tenant, name, body)
    return ProfileDone("created", name)


@route("PUT /v1/profiles/{name}", WRITE, described=BY_TENANT, errors="builtin_protected")
async def update_profile(request: Call, name: str, body: ProfileEdit) -> ProfileDone:
    """Change the fields of a profile that are given."""
    check_tool_names("allowed_tools", body.allowed_tools, request.services.world)
    await request.services.world.catalog.update_profile(request.tenant, name, body)
    return ProfileDone("updated", name)


@route("DELETE /v1/profiles/{name}", WRITE, described=BY_TENANT, errors="builtin_protected")
async def delete_profile(request: Call, name: str) -> ProfileDone:
    """Delete a profile."""
    await request.services.world.catalog.delete_profile(request.tenant, name)
    return ProfileDone("deleted", name)
