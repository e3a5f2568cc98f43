"""Conversations, as clients see them."""

from typing import Literal

from msgspec import Struct

from harness.events.messages import ToolCall


class ConversationInfo(Struct, frozen=True):
    id: str
    tenant_id: str
    title: str
    workspace: str
    created_at: str
    updated_at: str
    message_count: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float


class Hit(Struct, frozen=True):
    conversation_id: str
    role: str
    snippet: str
    """HTML: escaped text, with each hit in `<b>`."""


class ImageBlock(Struct, frozen=True):
    type: Literal["image"]
    media_type: str
    data: str


class MessageInfo(Struct, frozen=True, omit_defaults=True):
    role: str
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    name: str = ""
    is_meta: bool = False
    is_compact_summary: bool = False
    blocks: tuple[ImageBlock, ...] = ()


class Messages(Struct, frozen=True):
    messages: list[MessageInfo]
    last_event_id: str


class ConversationList(Struct, frozen=True):
    conversations: list[ConversationInfo]


class SearchResults(Struct, frozen=True):
    results: list[Hit]


class ConversationFork(Struct, frozen=True):
    conversation_id: str
    forked_from: str
    message_count: int
