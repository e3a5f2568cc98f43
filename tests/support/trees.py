"""A simulation with the real workflow engine, whose one script walks a generated tree of calls."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

from hypothesis import strategies as st

from harness import WorkflowError, workflow
from harness.projections.workflows import list_workflows
from harness.workflows.engine import Engine
from harness.workflows.service import Workflows
from harness.workflows.workflow import Registry
from tests.support.simulation import Simulation

BRANCHES = st.sampled_from(["each", "parallel", "pipeline", "nested", "within"])


def trees_of(*more):
    leaves = st.sampled_from(["agent", "failing", "step", "step", "log", "random", *more])
    return st.recursive(
        leaves, lambda trees: st.tuples(BRANCHES, st.lists(trees, min_size=1, max_size=3)), max_leaves=6
    )


class WithWorkflows(Simulation):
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
            case "question":
                return await ctx.question("which?", ["this", "that"])
            case "sleep":
                return await ctx.sleep(90)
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
