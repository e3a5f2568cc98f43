"""Compacting a history that has nearly filled the model's window, or has overflowed it."""

from collections.abc import Sequence

from harness.agent import summaries
from harness.agent.compaction import compact, cut_keeping, is_large_result
from harness.agent.live import LiveRun
from harness.events import run as ev
from harness.events.messages import CompactionMode, Message
from harness.projections.run_state import Run
from harness.projections.transcript import tokens_in
from harness.providers.model import ModelError

THRESHOLD = 0.8
KEPT_TURNS = 8
KEPT_SHARE = 0.4
GOAL_SHARE = 0.6


def is_crowded(run: Run, size: int) -> bool:
    """`size` is that of the whole request, in tokens."""
    return size >= THRESHOLD * run.window


async def make_room(live: LiveRun, size: int) -> None:
    run, transcript = live.run, live.transcript
    messages = transcript.messages
    # What the history may take, in our estimates, which are scaled to what the provider counts.
    opening = live.prompt().opening.tokens
    room = max(0, THRESHOLD * run.window - opening) * transcript.tokens / max(1, size - opening)
    cut = _cut(messages, room)
    large = sum(tokens_in(message) for message in messages[:cut] if is_large_result(message))
    if all(message == transcript.task or message.role == "system" for message in messages[:cut]):
        return
    mode: CompactionMode = "hybrid" if transcript.tokens - large <= GOAL_SHARE * room else "summarize"
    live.record([ev.AutoCompactStarted(run.step, size, run.window, THRESHOLD, round(size / run.window, 3), mode)])
    problem = ""
    try:
        result = await compact(transcript, mode, cut, summaries.within_run(live), run.todos)
    except ModelError as error:
        mode, problem = "strip", str(error)
        result = await compact(transcript, mode, cut, summaries.within_run(live), run.todos)
    live.record([ev.AutoCompacted(run.step, result.compaction, transcript.tokens, result.tokens, mode, problem)])


def _cut(messages: Sequence[Message], room: float) -> int:
    """Keep the last turns that take a share of the room. The very last is kept if it fits at all, or is the user's."""
    for turns in range(KEPT_TURNS, 0, -1):
        cut = cut_keeping(messages, turns)
        if sum(map(tokens_in, messages[cut:])) <= room * (KEPT_SHARE if turns > 1 else 1):
            return cut
    return cut_keeping(messages, int(messages[-1].role == "user"))
