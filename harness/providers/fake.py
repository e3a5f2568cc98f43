"""A scripted model, for trying the server and testing clients with no key."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from harness.decoding import from_json, read_bytes, text_of
from harness.errors import BadFile, StartupError
from harness.events.messages import CostStatus, Message, ToolCall, Usage
from harness.providers.model import CallFragment, Delta, ModelError, Position, Prompt, Reply, Watch, Window

CONTEXT_WINDOW = 128_000
MAX_FILE_BYTES = 64 << 20

Count = Annotated[int, Meta(ge=0, le=10**12)]


class Strict(Struct, frozen=True, forbid_unknown_fields=True): ...


class ScriptedCall(Strict, frozen=True):
    id: str = ""
    name: str = ""
    arguments: str = ""


class ScriptedDelta(Strict, frozen=True):
    content: str = ""
    reasoning: str = ""
    tool_call: CallFragment | None = None


class ScriptedUsage(Strict, frozen=True):
    prompt: Count = 0
    completion: Count = 0


class Turn(Strict, frozen=True):
    content: str = ""
    tool_calls: list[ScriptedCall] | None = None
    deltas: list[ScriptedDelta] | None = None
    usage: ScriptedUsage | None = None
    cost_usd: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    cost_status: Literal["", "available", "unpriced_model", "provider_unreported"] = ""
    delay_ms: Count = 0
    error: str = ""
    when: str = ""


def load_turns(path: Path) -> list[Turn]:
    try:
        turns = from_json(text_of(read_bytes(path, MAX_FILE_BYTES)), list[Turn])
    except BadFile as error:
        raise StartupError(f"HARNESS_FAKE_TURNS: cannot read {path}: {error}") from error
    if not turns:
        raise StartupError(f"HARNESS_FAKE_TURNS: {path} has no turns")
    return turns


class Fake:
    """It stands in for every model, at prices of the script's own."""

    provider = "fake"
    priced = True
    pricing_version = ""

    def __init__(self, turns: list[Turn]) -> None:
        self._turns = turns

    def cost(self, usage: Usage) -> float:
        return 0.0

    async def window(self) -> Window:
        return Window(CONTEXT_WINDOW)

    async def complete(self, prompt: Prompt, watch: Watch) -> Reply:
        turn = self._turn_for(prompt)
        for delta in turn.deltas or ():
            watch(Delta(delta.reasoning, delta.content, [delta.tool_call] if delta.tool_call else ()))
        await asyncio.sleep(turn.delay_ms / 1000)
        if turn.error:
            raise ModelError(turn.error)
        calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in turn.tool_calls or ())
        used = turn.usage
        status = turn.cost_status or _cost_status(turn)
        return Reply(
            Message("assistant", turn.content, calls),
            Usage(used.prompt, used.completion, used.prompt + used.completion) if used else None,
            status,
            (turn.cost_usd or 0.0) if status == "available" else 0.0,
        )

    def _turn_for(self, prompt: Prompt) -> Turn:
        """A function of the history alone, so restarts and parallel runs cannot shift the script."""
        at = prompt.position or Position(prompt.messages[-1].content, 0, 0)
        # A request for a summary has no tools to call.
        turns = [turn for turn in self._turns if prompt.position or not turn.tool_calls]
        matching = [turn for turn in turns if turn.when and turn.when in at.task]
        script = matching + [turn for turn in turns if not turn.when]
        if not script:
            raise ModelError("no turn in HARNESS_FAKE_TURNS fits this prompt")
        return script[(at.replies_to_task if matching else at.replies) % len(script)]


def _cost_status(turn: Turn) -> CostStatus:
    if turn.usage is None:
        return "provider_unreported"
    return "unpriced_model" if turn.cost_usd is None else "available"
