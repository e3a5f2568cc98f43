"""The real log and run loop under generated scripts, forks and compactions."""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import example, given, settings
from hypothesis import strategies as st

from harness.agent.conversations import CompactConversation
from harness.auth import ANYONE
from harness.errors import HarnessError
from harness.events import run as ev
from harness.projections.checkpoints import find_checkpoints
from harness.projections.conversations import list_conversations
from harness.shapes.requests import ReplayRequest
from tests.support.logs import check_log
from tests.support.simulation import RUN, Simulation
from tests.support.soak import examples


def simulate(test):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(test(Simulation(Path(folder))))


@given(st.lists(st.lists(st.sampled_from(["look", "poke", "compact_history"]), min_size=1, max_size=2), max_size=4))
@example([["compact_history"]] * 4)
@settings(max_examples=examples(15))
def test_a_fork_at_any_step_asks_what_the_source_asked_next_and_leaves_it_unchanged(steps):
    async def test(sim):
        async with sim.life():
            await sim.start("earlier", [["poke"]], conversation_id="shared")
            await sim.finish()
            sim.heard.clear()
            source = await sim.start("source", steps, conversation_id="shared")
            await sim.finish()
            asked, recording = list(sim.heard), await sim.replays.export(ANYONE, source)
            for step, expected in enumerate(asked):
                sim.heard.clear()
                await sim.replays.fork(ANYONE, ReplayRequest("fork", source, fork_step=step))
                await sim.finish()
                # A fork counts its own steps, so it is not warned that the source was repeating itself.
                warned = any(isinstance(e, ev.RepeatWarning) and e.step == step + 1 for e in sim.events(source))
                assert sim.heard[0] == (expected[:-1] if warned else expected) and len(sim.heard) == len(asked) - step
            assert await sim.replays.export(ANYONE, source) == recording
        check_log(sim.path, sim.tools)

    simulate(test)


def test_a_run_that_waits_for_a_person_has_no_task():
    async def test(sim):
        async with sim.life(), asyncio.timeout(20):
            before = len(asyncio.all_tasks())
            await asyncio.gather(*(sim.start(name, [["poke"]], "all") for name in range(20)))
            while (
                len(find_checkpoints(sim.log.db, status="pending", limit=99)) < 20 or len(asyncio.all_tasks()) > before
            ):
                await asyncio.sleep(0.001)
            await sim.finish()
            assert sim.effects.total() == 20

    simulate(test)


MOVES = ["start", "resume", "cancel", "strip", "summarize", "fork", "fork run", "compact", "delete", "wait"]


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 9), RUN), min_size=3, max_size=12))
@settings(max_examples=examples(30))
def test_after_any_mix_of_compaction_fork_cancel_and_erasure_each_call_has_one_result(moves):
    async def test(sim):
        async with sim.life():
            runs = [await sim.start(0, [["poke", "look"], ["yours"]], conversation_id="shared")]
            for number, (move, pick, run) in enumerate(moves, 1):
                conversations = list_conversations(sim.log.db, None, limit=99)
                chosen, run_id = conversations[pick % len(conversations)], runs[pick % len(runs)]
                with suppress(HarnessError):
                    if move == "start":
                        runs.append(await sim.start(number, **run | {"conversation_id": chosen.id}))
                    elif move == "fork":
                        await sim.conversations.fork(chosen)
                    elif move == "fork run":
                        runs.append(
                            (await sim.replays.fork(ANYONE, ReplayRequest("fork", run_id, fork_step=pick % 3))).run_id
                        )
                    elif move == "compact":
                        await sim.conversations.compact(chosen, CompactConversation(pick))
                    elif move == "delete" and len(conversations) > 1:
                        await sim.eraser.delete("default", chosen.id)
                    elif move == "wait":
                        await sim.finish()
                    elif move != "delete":
                        await sim.command(run_id, move)
                await sim.log.settled()
            await sim.finish()
            for each in list_conversations(sim.log.db, None, limit=99):
                assert each.message_count == len((await sim.conversations.present(each)).transcript.messages)
                # The model checks the history under every protocol.
                last = await sim.start("last", [], conversation_id=each.id)
                await sim.finish()
                assert isinstance(sim.events(last)[-1], ev.RunCompleted)
        check_log(sim.path, sim.tools)

    simulate(test)
