"""One run through each way in, and the automation."""

import asyncio
import hmac
import json
import subprocess
import time

from aiohttp import web

import harness
from benchmarks.breadth.rig import READ, many, median_ms, show
from benchmarks.model import script
from tests.support.programs import HARNESS


async def ways_in(rig):
    """One run on an idle server, from the request to its end."""
    server = rig.server().start()
    client = rig.resources.enter_context(harness.Client(server.url, server.api.token))
    environment = {"HARNESS_URL": server.url, "HARNESS_TOKEN": server.api.token}

    async def mcp(tool, **arguments):
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        answer = await server.ask(
            "POST", "/mcp", message, headers=server.headers | {"accept": "application/json, text/event-stream"}
        )
        return json.loads(answer["result"]["content"][0]["text"])

    async def by_mcp(prompt):
        assert (await mcp("wait_for_run", **await mcp("start_run", prompt=prompt)))["status"] == "completed"

    def by_command(*arguments):
        return asyncio.to_thread(
            subprocess.run, [HARNESS, *arguments], env=environment, capture_output=True, check=True
        )

    ways = {
        "HTTP and SSE": lambda prompt: server.play(prompt=prompt),
        "/v1/agents": lambda prompt: server.ask("POST", "/v1/agents", {"prompt": prompt}),
        "client": lambda prompt: asyncio.to_thread(lambda: list(client.events(client.start(prompt).run_id))),
        "MCP": by_mcp,
        "command line": lambda prompt: by_command("run", prompt),
    }
    for steps, tokens in ((1, 200), (10, 2000)):
        prompt = script(
            {"calls": [["read", {"path": "small.txt", "offset": "{turn}"}]], "repeat": steps}, {"tokens": tokens}
        )
        for name, way in ways.items():
            show(f"{steps} reads and {tokens:,} tokens, {name}", f"{await median_ms(lambda: way(prompt), 15):.1f} ms")  # noqa: B023
    show("harness --help", f"{await median_ms(lambda: by_command('--help'), 15):.0f} ms")


async def automation(rig):
    """Runs a second, when each begins or ends with no person."""
    server, heard = rig.server(SLACK_SIGNING_SECRET="s").start(), []

    async def hear(request):
        heard.append(await request.read())
        return web.Response()

    await (receiver := web.ServerRunner(web.Server(hear), access_log=None)).setup()
    await web.TCPSite(receiver, "127.0.0.1", 0).start()
    rig.resources.push_async_callback(receiver.cleanup)
    prompt, done = script(READ, {"tokens": 20}), 0

    def from_slack(name):
        event = {"type": "message", "channel": "C", "ts": name, "text": prompt}
        body, now = json.dumps({"type": "event_callback", "event": event}), str(int(time.time()))
        signature = "v0=" + hmac.digest(b"s", f"v0:{now}:{body}".encode(), "sha256").hex()
        return server.ask(
            "POST",
            "/v1/webhooks/slack",
            data=body,
            headers={"x-slack-signature": signature, "x-slack-request-timestamp": now},
        )

    async def by_cron(name):
        job = {"name": name, "schedule": "@yearly", "execution_type": "harness", "execution_config": {"prompt": prompt}}
        await server.ask("POST", "/v1/cron/jobs", job)
        await server.ask("POST", f"/v1/cron/jobs/{name}/run")

    def calling_back(name):
        return server.begin(prompt=prompt, callback_url=f"http://127.0.0.1:{receiver.addresses[0][1]}")

    for count in (90, 900):
        for name, way in {
            "webhooks": from_slack,
            "cron jobs, made and run": by_cron,
            "callbacks": calling_back,
        }.items():
            began, _ = time.perf_counter(), heard.clear()
            await many(count, lambda number: way(f"{count}.{number}"))  # noqa: B023
            await server.until("completed", done := done + count)
            while way is calling_back and len(heard) < count:
                await asyncio.sleep(0.01)
            show(f"{count} {name}", f"{count / (time.perf_counter() - began):.0f}")
    show("list 990 cron jobs", f"{await median_ms(lambda: server.ask('GET', '/v1/cron/jobs'), 15):.1f} ms")
