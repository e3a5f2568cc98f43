"""The server, its providers and its keys, as clients see them."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from harness.events.keys import Scope


class Key(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    tenant_id: str
    prefix: str
    scopes: tuple[Scope, ...]
    created_at: str
    expires_at: datetime | None = None


class KeyRequest(Struct, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"\S", max_length=200)]
    scopes: Annotated[list[Scope], Meta(min_length=1)]
    tenant_id: str | None = None
    expires_at: Annotated[datetime, Meta(tz=True)] | None = None


class ProviderInfo(Struct, frozen=True):
    name: str
    configured: bool
    api_key_env: str
    base_url: str
    model_count: int
    auth_type: str
    health: str


class ServerInfo(Struct, frozen=True):
    version: str
    tenant_id: str
    scopes: tuple[Scope, ...]
    auth_disabled: bool
    default_provider: str
    default_model: str


class Used(Struct, frozen=True):
    start: str
    model: str
    runs: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float


class NewKey(Key, frozen=True, kw_only=True):
    token: str


class KeyList(Struct, frozen=True):
    keys: list[Key]


class ProviderList(Struct, frozen=True):
    providers: list[ProviderInfo]


class UsageReport(Struct, frozen=True):
    usage: list[Used]


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str


class Diagnosis(Struct, frozen=True):
    checks: list[Check]
