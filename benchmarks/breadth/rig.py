"""Servers, a scripted model that speaks each protocol, and a client that is cheap enough to stay out of the figures."""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp

from benchmarks.model import Model, script
from tests.support.server import Server

READ = {"calls": [["read", {"path": "small.txt"}]]}
USUAL_RUN = READ, {"tokens": 20}


def show(what, value):
    print(f"  {what:58}{value}", flush=True)


async def median_ms(work, times):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken) * 1000


async def many(count, work, at_once=32):
    numbers, results = iter(range(count)), []

    async def one_of_many():
        for number in numbers:
            results.append(await work(number))

    await asyncio.gather(*(one_of_many() for _ in range(at_once)))
    return results


@contextmanager
def on_cpu(number):
    """What is started inside stays there."""
    os.sched_setaffinity(0, {number})
    try:
        yield
    finally:
        os.sched_setaffinity(0, {1})


class Measured(Server):
    def start(self, **settings):
        self.checks_log = False
        (self.workspace / "small.txt").write_text("needle\n")
        with on_cpu(0):
            super().start(**settings)
        self.url = f"http://127.0.0.1:{self.port}"
        self.headers = {"authorization": f"Bearer {self.api.token}"}
        return self

    @property
    def megabytes(self):
        return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    @property
    def cpu_seconds(self):
        return (
            sum(int(each.read_text().split()[0]) for each in Path(f"/proc/{self.process.pid}/task").glob("*/schedstat"))
            / 1e9
        )

    async def ask(self, method, path, body=None, **options):
        async with self.http.request(
            method, self.url + path, json=body, **{"headers": self.headers} | options
        ) as response:
            data = await response.read()
            assert response.ok, data
            return json.loads(data) if response.content_type == "application/json" else data

    async def begin(self, *turns, **fields):
        return (await self.ask("POST", "/v1/runs", {"prompt": script(*turns), "max_steps": 10**6} | fields))["run_id"]

    async def play(self, *turns, **fields):
        frames = await self.ask("GET", f"/v1/runs/{await self.begin(*turns, **fields)}/events")
        assert b"event: run.completed" in frames, frames[-1000:]
        return frames

    async def pace(self, clients, seconds, **fields):
        """Usual runs a second, and the server's milliseconds of CPU for each."""
        began, cpu, done = time.perf_counter(), self.cpu_seconds, 0

        async def client(_):
            nonlocal done
            while time.perf_counter() - began < seconds:
                await self.play(*USUAL_RUN, **fields)
                done += 1

        await many(clients, client, clients)
        return done / (time.perf_counter() - began), (self.cpu_seconds - cpu) / done * 1000

    async def count(self, status):
        metrics = (await self.ask("GET", "/metrics")).decode()
        return int(float(re.search(rf'harness_runs{{status="{status}"}} (\S+)', metrics)[1]))

    async def until(self, status, count):
        while await self.count(status) < count:
            await asyncio.sleep(0.02)


class Rig:
    def __init__(self, resources, model, port, http):
        self.resources, self.model, self.http = resources, model, http
        self.model_url = f"http://127.0.0.1:{port}/v1"

    def folder(self):
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory()))

    def server(self, **settings):
        settings = {"OPENAI_API_KEY": "any", "OPENAI_BASE_URL": self.model_url} | settings
        server = self.resources.enter_context(Measured(self.folder(), **settings))
        server.http = self.http
        return server


@asynccontextmanager
async def rigged():
    os.sched_setaffinity(0, {1})
    async with AsyncExitStack() as resources:
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())
        http, model = await resources.enter_async_context(session), Model()
        yield Rig(resources, model, await model.start(), http)
        model.server.close()
