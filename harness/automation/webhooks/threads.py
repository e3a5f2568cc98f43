"""Bringing a message to its thread's conversation. Its effect and its id are one append, so it acts exactly once."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from harness.agent.commands import Commands
from harness.agent.once import Once, claimed
from harness.agent.request import RunRequest
from harness.agent.starting import Extras, Starter
from harness.agent.world import World
from harness.auth import Caller
from harness.automation.webhooks.payloads import Message, conversation_of
from harness.automation.webhooks.signatures import Source
from harness.errors import HarnessError, invalid
from harness.events.claims import delivery_stream
from harness.events.conversation import conversation_stream
from harness.events.fact import DEFAULT_TENANT
from harness.events.run import WorkspaceProvisioned
from harness.events.spec import Name
from harness.projections.runs import UNFINISHED, Found, newest_in

Association = Literal[
    "OWNER", "MEMBER", "COLLABORATOR", "CONTRIBUTOR", "FIRST_TIME_CONTRIBUTOR", "FIRST_TIMER", "MANNEQUIN", "NONE"
]


class Hook(Struct, frozen=True, forbid_unknown_fields=True):
    """What the operator chooses for a source."""

    secret: str = ""
    tenant: str = DEFAULT_TENANT
    profile: str = ""
    associations: tuple[Association, ...] = ("OWNER", "MEMBER", "COLLABORATOR")
    """Whose GitHub text counts."""


class Trigger(Struct, frozen=True):
    source: str = ""
    action: str = ""
    thread_id: str = ""
    message: str = ""
    source_id: str = ""
    repo_owner: str = ""
    repo_name: str = ""
    agent_id: Name = ""


class Receipt(Struct, frozen=True, omit_defaults=True):
    status: str
    run_id: str = ""
    conversation_id: str = ""
    reason: str = ""


class Threads:
    def __init__(self, world: World, hooks: Mapping[Source, Hook]) -> None:
        self.hooks = hooks
        self._log = world.log
        self._starter, self._commands = Starter(world), Commands(world)

    async def deliver(self, message: Message) -> Receipt:
        """Steer the thread's active run, or else start its next."""
        while True:
            newest = self._newest(message)
            active = newest if newest and newest.status in UNFINISHED else None
            try:
                return await (
                    self._steer(message, active) if active else self._start(message, newest, if_busy="reject")
                )
            except HarnessError as error:
                if error.code in ("run_not_active", "steering_buffer_full"):
                    return await self._start(message, newest)
                if error.code != "conversation_busy":
                    raise

    async def trigger(self, source: Source, asked: Trigger) -> Receipt:
        """Here the sender says what to do."""
        if not all(each.strip() for each in (asked.action, asked.thread_id, asked.message)):
            raise invalid("source, action, thread_id and message are required")
        thread = conversation_of(source, asked.thread_id, asked.repo_owner, asked.repo_name)
        message = Message(source, asked.source_id, thread, asked.message)
        newest = self._newest(message)
        if asked.action == "start":
            return await self._start(message, newest, asked.agent_id)
        if asked.action not in ("steer", "continue"):
            raise invalid('action is "start", "steer" or "continue"')
        if not newest:
            raise HarnessError("no_thread_found", "this thread has no run")
        mismatch = HarnessError("run_state_mismatch", f"cannot {asked.action}: the thread's run is {newest.status}")
        if asked.action == "continue" and newest.status != "completed":
            raise mismatch
        try:
            return await (self._steer(message, newest) if asked.action == "steer" else self._start(message, newest))
        except HarnessError as error:
            raise mismatch if error.code == "run_not_active" else error from None

    def _newest(self, message: Message) -> Found | None:
        claimed(self._log, self._once(message))
        return newest_in(self._log.db, self.hooks[message.source].tenant, message.conversation)

    def _once(self, message: Message) -> tuple[Once, ...]:
        stream = delivery_stream(self.hooks[message.source].tenant, message.source, message.id)
        return (Once(stream, "", HarnessError("duplicate_delivery", "it was delivered before")),) if message.id else ()

    def _caller(self, message: Message) -> Caller:
        return Caller(self.hooks[message.source].tenant, ("runs:write",))

    async def _steer(self, message: Message, run: Found) -> Receipt:
        await self._commands.steer(self._caller(message), run.stream.name, message.text, self._once(message))
        return Receipt("accepted", run.stream.name, message.conversation)

    async def _start(
        self, message: Message, newest: Found | None, agent_id: str = "", if_busy: Literal["queue", "reject"] = "queue"
    ) -> Receipt:
        """Under the source's profile as it is today. A worktree goes on from the last run's branch."""
        hook = self.hooks[message.source]
        first = self._log.read.first(conversation_stream(hook.tenant, message.conversation))
        request = RunRequest(
            message.text,
            conversation_id=message.conversation,
            agent_id=agent_id or getattr(first, "agent_id", ""),
            if_busy=if_busy,
            profile=hook.profile,
        )
        opening = self._log.read.at(newest.stream, 1) if newest else None
        base = opening.branch if isinstance(opening, WorkspaceProvisioned) else ""
        run_id = await self._starter.start(
            self._caller(message), request, "", Extras(base_ref=base, once=self._once(message))
        )
        return Receipt("queued", run_id, message.conversation)
