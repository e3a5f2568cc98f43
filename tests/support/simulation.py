"""The real log and run loop in one process, with a model and tools that follow generated scripts."""

import asyncio
import json
import sqlite3
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from datetime import timedelta

from hypothesis import strategies as st

from harness.agent.commands import Commands
from harness.agent.conversations import Conversations
from harness.agent.delegation import DELEGATION_TOOLS
from harness.agent.endings import Endings
from harness.agent.erasing import Eraser
from harness.agent.replay.replays import Replays
from harness.agent.run_tools import RUN_TOOLS
from harness.agent.runs import Runs
from harness.agent.starting import Starter
from harness.agent.supervisor import Supervisor
from harness.agent.world import Defaults, World
from harness.auth import ANYONE
from harness.catalog.service import Catalog
from harness.catalog.shelves import Shelves
from harness.errors import HarnessError
from harness.events.log import open_log
from harness.events.messages import Message, ToolCall, Usage
from harness.events.spec import ClientTool
from harness.events.workflow import Asked
from harness.projections.checkpoints import find_checkpoints
from harness.projections.runs import find_run, unfinished_runs
from harness.projections.views import VIEWS
from harness.providers.model import Delta, ModelError, Reply, Window
from harness.providers.protocols.wire import Target
from harness.providers.remote import PROTOCOLS
from harness.providers.routing import OneRoute
from harness.shapes.requests import AskedPermissions, RunRequest
from harness.tools.places import Places
from harness.tools.tool import Args, by_name, tool
from tests.support.dialects import DIALECTS, check_history

TOOLS = ["look", "poke", "nope", "yours", "compact_history"]
STEP = st.one_of(st.sampled_from(["blank", "fail", "overflow"]), st.lists(st.sampled_from(TOOLS), max_size=3))
RUN = st.fixed_dictionaries(
    {
        "steps": st.lists(STEP, max_size=4),
        "approval": st.sampled_from(["none", "destructive", "all"]),
        "conversation_id": st.sampled_from(["", "shared"]),
        "if_busy": st.sampled_from(["queue", "queue", "interrupt"]),
        "max_steps": st.sampled_from([2, 20]),
        "max_cost_usd": st.sampled_from([0, 0, 2]),
    }
)
VERB = st.sampled_from(["resume", "resume", "deny", "cancel", "steer", "strip", "summarize"])


class Mark(Args, frozen=True):
    mark: str


class Simulation:
    def __init__(self, folder):
        self.folder = folder
        self.effects, self.asked = Counter(), Counter()
        self.heard = []
        self.path = folder / "log.db"

    provider, priced, pricing_version = "fake", True, ""

    def cost(self, usage):
        return 0.0

    async def window(self):
        return Window(100_000)

    async def complete(self, prompt, watch):
        for protocol in PROTOCOLS.values():
            request = json.loads(protocol.request(Target("x", "m", "", 0), prompt).body())
            check_history(DIALECTS[f"/v1/{protocol.path}"].said(request))
        if not prompt.position:
            return Reply(Message("assistant", "gist"), None)
        name, steps = json.loads(prompt.position.task)
        number = prompt.position.replies_to_task
        self.asked[name] += 1
        self.heard.append(list(prompt.messages))
        step = steps[number] if number < len(steps) else []
        watch(Delta(content="thinking aloud"))
        await asyncio.sleep(0)
        if step in ("fail", "overflow"):
            raise ModelError("scripted", overflow=step == "overflow")
        calls = tuple(
            ToolCall("same", each, json.dumps({"mark": f"{name}/{number}/{index}"}))
            if each != "compact_history"
            else ToolCall("", each, '{"mode": "summarize", "keep_last": 1}')
            for index, each in enumerate([] if step == "blank" else step)
        )
        return Reply(Message("assistant", "" if step == "blank" else "ok", calls), Usage(1, 1, 2), "available", 1.0)

    @asynccontextmanager
    async def life(self):
        @tool("reads")
        async def look(context, args: Mark):
            return "seen"

        @tool("acts")
        async def poke(context, args: Mark):
            self.effects[args.mark] += 1
            context.show("poking")
            await asyncio.sleep(0)
            return "poked"

        self.tools = by_name([look, poke, *RUN_TOOLS, *DELEGATION_TOOLS])
        async with open_log(self.path, VIEWS) as log:
            places = Places({"default": self.folder}, self.folder, self.folder / "tmp", [])
            places.temps.mkdir(exist_ok=True)
            catalog, defaults = Catalog(Shelves(places, None), log), Defaults("m", 0, "workspace")
            self.world = world = World(
                log, Endings(log), defaults, catalog, OneRoute(self), self.tools, None, places, None, timedelta(hours=1)
            )
            self.log, self.runs, self.starter, self.commands = log, Runs(log), Starter(world), Commands(world)
            self.replays, self.conversations, self.eraser = (
                Replays(world, None),
                Conversations(world),
                Eraser(world, None),
            )
            supervisor = Supervisor(world, max_concurrent_runs=2)
            supervisor.start()
            try:
                yield
            finally:
                await supervisor.drain(0)

    async def start(self, name, steps, approval="none", caller=ANYONE, key="", **fields):
        permissions, tools = AskedPermissions(approval=approval), (ClientTool("yours"),)
        request = RunRequest(json.dumps([name, steps]), permissions=permissions, tools=tools, **fields)
        return await self.starter.start(caller, request, key)

    async def command(self, run_id, verb, caller=ANYONE):
        match verb:
            case "cancel":
                await self.commands.cancel(caller, run_id)
            case "deny":
                await self.commands.decide(caller, run_id, "denied", "")
            case "steer":
                await self.commands.steer(caller, run_id, "hurry")
            case "resume":
                for pending in find_checkpoints(self.log.db, run=run_id, status="pending"):
                    answer = {"which?": "this"} if isinstance(pending.opened, Asked) else {}
                    await self.commands.resume(caller, pending.info.id, answer)
            case _:
                await self.commands.compact(caller, run_id, verb, 1, "")

    async def finish(self):
        async with asyncio.timeout(20):
            while unfinished := unfinished_runs(self.log.db):
                for run in unfinished:
                    with suppress(HarnessError):
                        await self.command(run.name, "resume")
                await asyncio.sleep(0.001)

    def snapshot(self):
        """What a kill at this moment would leave: the committed log, and the effects so far."""
        copy = sqlite3.connect(":memory:")
        self.log.db.conn.backup(copy)
        return copy, self.effects.copy()

    def restore(self, snapshot):
        copy, self.effects = snapshot
        with closing(sqlite3.connect(self.path)) as target:
            copy.backup(target)

    def events(self, run_id):
        return self.log.read.events(find_run(self.log.db, run_id).stream)
