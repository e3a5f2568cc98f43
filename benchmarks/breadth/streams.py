"""Many subscribers, and long streams."""

import asyncio
import json
import re
import statistics
import subprocess
import time

import harness
from benchmarks.breadth.rig import USUAL_RUN, many, median_ms, show
from tests.support.programs import HARNESS


async def _subscribe(server, run_id):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port, limit=1 << 20)
    writer.write(f"GET /v1/runs/{run_id}/events?token={server.api.token} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode())
    await reader.readuntil(b"run.started")
    return reader, writer


async def idle_streams(rig):
    """10,000 streams on which nothing happens."""
    server = rig.server().start()
    ids = await many(100, lambda _: server.begin(*USUAL_RUN, permissions={"approval": "all"}))
    await server.until("waiting_for_approval", len(ids))
    before, streams = server.megabytes, await many(10_000, lambda number: _subscribe(server, ids[number % 100]))
    show("memory for each", f"{(server.megabytes - before) * 1024 / len(streams):.1f} KB")
    cpu = server.cpu_seconds
    await asyncio.sleep(15)
    show("CPU", f"{(server.cpu_seconds - cpu) / 15:.1%}")
    for _, writer in streams:
        writer.close()


async def subscribers(rig):
    """Subscribers to one run whose model writes 50 tokens a second."""
    server = rig.server().start()
    for count in (100, 1000):
        run_id, delays = await server.begin({"tokens": 150, "gap_ms": 20, "wait_ms": 1500}), []

        async def listen(_, run_id=run_id, delays=delays):
            (reader, writer), piece = await _subscribe(server, run_id), b""
            while b"llm.turn.completed" not in piece:
                piece = await reader.read(1 << 20)
                now = time.monotonic_ns() // 1000
                delays += (now - int(sent) for sent in re.findall(rb"~\d+\.(\d+)~", piece.partition(b"usage.delta")[0]))
            writer.close()

        await many(count, listen, count)
        cuts = statistics.quantiles(delays, n=100)
        show(
            f"{count:,}: delay of a token",
            f"{cuts[49] / 1000:.1f} ms, p99 {cuts[98] / 1000:.1f} ms; {len(delays) / count:.0f} of 150 heard",
        )


async def replay(rig):
    """Events a second from a run that has ended."""
    for count in (5000, 50_000):
        turns = rig.folder() / "turns.json"
        turns.write_text(json.dumps([{"content": "done", "deltas": [{"content": f"word{n} "} for n in range(count)]}]))
        server = rig.server(HARNESS_PROVIDER="fake", HARNESS_FAKE_TURNS=turns).start()
        await server.ask("GET", f"/v1/runs/{(run_id := await server.begin())}/wait")
        client = rig.resources.enter_context(harness.Client(server.url, server.api.token))
        command = [HARNESS, "runs", "tail", run_id, "--json"]
        environment = {"HARNESS_URL": server.url, "HARNESS_TOKEN": server.api.token}
        ways = {
            "SSE": lambda: server.ask("GET", f"/v1/runs/{run_id}/events"),  # noqa: B023
            "client": lambda: asyncio.to_thread(list, client.events(run_id)),  # noqa: B023
            "command line": lambda: asyncio.to_thread(subprocess.check_output, command, env=environment),  # noqa: B023
        }
        for name, way in ways.items():
            show(f"{count:,} events, {name}", f"{count / await median_ms(way, 5) * 1000:,.0f}")
