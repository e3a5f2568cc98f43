"""Reading conversations and changing their histories, as far as the caller may."""

from collections.abc import Sequence
from functools import partial
from typing import Literal
from uuid import uuid4

from harness.agent import summaries
from harness.agent.actions import CUT_SHORT
from harness.agent.compaction import turn_starts
from harness.agent.world import World
from harness.auth import Caller
from harness.errors import HarnessError
from harness.events.conversation import Forked, HistoryCompacted, conversation_stream
from harness.events.fact import Stream
from harness.events.log import Conflict
from harness.events.messages import Compaction, Count, Message
from harness.projections.conversations import find_conversation
from harness.projections.history import MARKER, Present, present_of
from harness.projections.runs import whose_turn
from harness.providers.model import ModelError
from harness.shapes.conversations import ConversationInfo
from harness.shapes.requests import Asked


class CompactConversation(Asked, frozen=True):
    keep_from_step: Count = 0
    summary: str = ""
    role: Literal["", "system", "user", "assistant"] = ""


class Conversations:
    def __init__(self, world: World) -> None:
        self._world = world
        self._log = world.log

    def find(self, caller: Caller, conversation: str) -> ConversationInfo:
        if found := find_conversation(self._log.db, caller.tenant, conversation):
            return found
        raise HarnessError("not_found", f'conversation "{conversation}" not found')

    async def present(self, found: ConversationInfo, *, uncompacted: bool = False) -> Present:
        return await self._log.query_aside(partial(present_of, stream=_stream(found), uncompacted=uncompacted))

    async def fork(self, found: ConversationInfo) -> tuple[str, int]:
        """The new conversation's id, and its number of messages."""
        agent_id = getattr(self._log.read.first(_stream(found)), "agent_id", "default")
        history = (await self.present(found)).transcript.history(CUT_SHORT.output)
        fork = conversation_stream(found.tenant_id, str(uuid4()))
        await self._log.append({fork: (0, [Forked(found.id, agent_id, found.workspace, history)])})
        return fork.name, len(history.messages)

    async def compact(self, found: ConversationInfo, request: CompactConversation) -> int:
        """Returns the number of messages left."""
        stream = _stream(found)
        seq = self._log.read.head(stream)
        busy = HarnessError("conversation_busy", "a run is active in this conversation; compact that run instead")
        if whose_turn(self._log.db, stream.tenant, stream.name):
            raise busy
        transcript = (await self.present(found)).transcript
        messages = transcript.messages
        # A cut between a call and its result moves back to before the call.
        cut = max(at for at in (0, *turn_starts(messages), len(messages)) if at <= request.keep_from_step)
        if not (request.summary.strip() or cut):
            return len(messages)
        summary = request.summary.strip() or await self._summarize(stream.tenant, messages[:cut])
        marker = Message(request.role or "system", summary, name=MARKER)
        try:
            await self._log.append({stream: (seq, [HistoryCompacted(Compaction(transcript.epoch, cut, (marker,)))])})
        except Conflict:
            raise busy from None
        return len(messages) - cut + 1

    async def _summarize(self, tenant: str, messages: Sequence[Message]) -> str:
        try:
            route = await self._world.route(tenant, self._world.defaults.model, "")
            return await summaries.for_client(self._world, tenant, route, (await route.window()).tokens, messages)
        except ModelError as error:
            raise HarnessError("summarize_failed", str(error)) from error


def _stream(found: ConversationInfo) -> Stream:
    return conversation_stream(found.tenant_id, found.id)
