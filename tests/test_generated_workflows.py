"""Generated scripts on the real engine and run loop, killed after every commit."""

import asyncio
import json
import tempfile
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from harness import WorkflowError, workflow
from harness.auth import ANYONE
from harness.events import run as ev
from harness.events import workflow as wf
from harness.projections.workflows import list_workflows
from harness.shapes.requests import RunRequest
from harness.workflows.engine import Engine
from harness.workflows.service import Workflows
from harness.workflows.workflow import Registry
from tests.support.logs import check_log
from tests.support.simulation import Simulation

LEAF = st.sampled_from(["agent", "failing", "step", "step", "log", "random"])
TREE = st.recursive(
    LEAF,
    lambda trees: st.tuples(
        st.sampled_from(["each", "parallel", "pipeline", "nested", "within"]), st.lists(trees, min_size=1, max_size=3)
    ),
    max_leaves=6,
)


class Machine(Simulation):
    changed = ""
    """The leaf that a resume asks something else of."""

    async def walk(self, ctx, tree, name):
        def effect(*_):
            self.effects[name] += 1
            return name

        match tree:
            case "agent" | "failing":
                try:
                    return (await ctx.agent(json.dumps([name, ["fail"] * (tree == "failing")]))).output
                except WorkflowError:
                    return "failed"
            case "step":
                try:
                    return await ctx.step("step", effect, name == self.changed)
                except WorkflowError as error:
                    assert "outcome unknown" in str(error)
                    return name
            case "log":
                return ctx.log(name)
            case "random":
                return ctx.log(f"{name} {ctx.random()}")
            case "each", trees:
                return [await self.walk(ctx, each, f"{name}.{n}") for n, each in enumerate(trees)]
            case "parallel", trees:
                return await ctx.parallel([self.walk(ctx, each, f"{name}.{n}") for n, each in enumerate(trees)])
            case "pipeline", trees:
                stages = [lambda last, each, n, s=s: self.walk(ctx, each, f"{name}.{n}.{s}") for s in "ab"]
                return await ctx.pipeline(trees, *stages)
            case "within", trees:
                return await ctx.within(600, self.walk(ctx, ("each", trees), name))
            case "nested", trees:
                return await ctx.workflow("walk", {"tree": ["each", trees], "name": name})

    @asynccontextmanager
    async def life(self):
        @workflow("walk")
        async def walk(ctx):
            result = await self.walk(ctx, ctx.args["tree"], ctx.args["name"])
            if ctx.args.get("then_fail"):
                raise WorkflowError("as asked")
            return [result]

        # On the server's own loop, the effects at a commit are exactly those that a kill there would leave.
        self.script = replace(walk, users_code=False)
        async with super().life():
            self.workflows = Workflows(self.world, Registry({("script", "walk"): self.script}))
            (engine := Engine(self.world, self.workflows.registry, 0)).start()
            try:
                yield
            finally:
                await engine.drain()

    async def ended(self):
        (row,) = list_workflows(self.log.db)
        async with asyncio.timeout(20):
            await self.world.endings.wait(row.id)
        return self.log.read.events(row.stream)


def logs_of(events):
    return sorted(each.message.split()[0] for each in events if isinstance(each, wf.Logged))


@settings(max_examples=20)
@given(TREE)
def test_a_kill_after_any_commit_changes_no_result_and_repeats_no_finished_call(tree):
    async def test(folder):
        sim, moments = Machine(folder), {}
        async with sim.life():
            sim.log.listen(lambda *_: sim.log.position in moments or moments.update({sim.log.position: sim.snapshot()}))
            await sim.workflows.start(ANYONE, sim.script, {"tree": tree, "name": "0"}, RunRequest())
            whole, agents = await sim.ended(), sorted(sim.asked)
        for position, moment in moments.items():
            (again := folder / str(position)).mkdir()
            (sim := Machine(again)).restore(moment)
            async with sim.life():
                runs = [sim.log.read.events(each) for each in sim.log.read.streams_of_kind("run")]
                answered = {
                    json.loads(e[0].prompt)[0]
                    for e in runs
                    if any(isinstance(x, ev.TurnCompleted | ev.RunEnded) for x in e)
                }
                events = await sim.ended()
                assert (events[-1], logs_of(events)) == (whole[-1], logs_of(whole))
                assert set(sim.effects.values()) <= {1} and not answered & sim.asked.keys()
                assert len(sim.log.read.streams_of_kind("run")) == len(agents)
            moment[0].close()
        check_log(sim.path, sim.tools)

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(test(Path(folder)))


def test_a_changed_call_takes_with_it_its_branch_and_what_follows_the_join(tmp_path):
    async def test():
        tree = ["each", ["step", ["parallel", [["each", ["step", "step", "step"]], "step"]], "step"]]
        async with (sim := Machine(tmp_path)).life():
            args = {"tree": tree, "name": "0", "then_fail": True}
            run_id = await sim.workflows.start(ANYONE, sim.script, args, RunRequest())
            for changed in ("0.1.0.1", "0.1.0.1", ""):
                await sim.ended()
                sim.changed = changed
                await sim.workflows.resume(ANYONE, run_id, None)
                await sim.ended()
        assert sim.effects == {"0.0": 1, "0.1.0.0": 1, "0.1.1": 1, "0.1.0.1": 3, "0.1.0.2": 3, "0.2": 3}

    asyncio.run(test())
