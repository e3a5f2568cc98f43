"""Throughput and memory, as the conditions change."""

import asyncio
import json
import os
import statistics
import subprocess
import time
from functools import cache

from benchmarks.breadth.rig import USUAL_RUN, many, median_ms, show
from benchmarks.model import Model, http_chunk, script
from tests.support.dialects import DIALECTS
from tests.support.model import call, say

SLOW_SYNC = """
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { usleep(5000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(5000); return syscall(SYS_fdatasync, file); }
"""
PROTOCOLS = "chat", "responses", "anthropic"
LARGE_WINDOW = '[providers.openai.models."gpt-4.1-mini"]\ncontext_window = 10_000_000'


class AnyProtocol(Model):
    """It plays one run, with frames that it makes once."""

    async def serve(self, reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(head.lower().partition(b"content-length:")[2].split()[0]))
                writer.write(_answer(head.split()[1].decode(), b"needle" in body))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


@cache
def _answer(path, has_read):
    turn = say(*(f"word{n} " for n in range(20))) if has_read else call("read", path="small.txt")
    frames = DIALECTS[path].frames(turn, int(has_read), {"model": "m"})
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    return head + b"".join(http_chunk(frame.decode()) for frame in frames) + b"0\r\n\r\n"


async def _compare(sides):
    """In turns, as the machine's speed drifts."""
    rounds = [[await side(0.7) for side in sides.values()] for _ in range(8)][1:]
    for at, name in enumerate(sides):
        pace, cpu = (statistics.median(each[at][part] for each in rounds) for part in (0, 1))
        share = statistics.median(each[at][0] / each[0][0] for each in rounds)
        show(name, f"{pace:.0f} runs/s, {cpu:.2f} ms of CPU a run, {share:.0%}")


async def protocols(rig):
    """32 clients; a file read, then a 20-token answer."""
    url = f"http://127.0.0.1:{await AnyProtocol().start()}/v1"
    config = "".join(f'[providers.{name}_]\nbase_url = "{url}"\nprotocol = "{name}"\n' for name in PROTOCOLS)
    server = rig.server().configure(config).start()
    await _compare(
        {name: lambda seconds, name=name: server.pace(32, seconds, provider_name=f"{name}_") for name in PROTOCOLS}
    )


async def auth(rig):
    """The same, with auth off and on."""
    off, on = rig.server(HARNESS_AUTH_DISABLED="true").start(), rig.server().start()
    await _compare({"off": lambda seconds: off.pace(32, seconds), "on": lambda seconds: on.pace(32, seconds)})


async def slow_disk(rig):
    """256 clients, with each sync 5 ms slower. It needs a C compiler."""
    library = rig.folder() / "slow.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SLOW_SYNC, text=True, check=True)
    usual, slow = rig.server().start(), rig.server(LD_PRELOAD=library).start()
    await _compare({"this disk": lambda _: usual.pace(256, 1.5), "the slow one": lambda _: slow.pace(256, 1.5)})


async def memory(rig):
    """Memory and pace over many runs."""
    server, total = rig.server().start(), int(os.environ.get("RUNS", 100_000))
    for part in range(1, 6):
        began = time.perf_counter()
        await many(total // 5, lambda _: server.play(*USUAL_RUN))
        show(
            f"after {part * total // 5:,} runs",
            f"{server.megabytes:.0f} MB, {total / 5 / (time.perf_counter() - began):.0f} runs/s",
        )


async def conversation(rig):
    """A turn of 200 characters each way, beside a bare request with the same history."""
    server, words = rig.server().configure(LARGE_WINDOW).start(), {"text": os.urandom(80).hex(" ", 2)}

    async def turn():
        await server.play(words, prompt="\n".join([words["text"], script(words)]), conversation_id="long")

    async def bare():
        async with rig.http.post(f"{rig.model_url}/chat/completions", data=body) as response:
            await response.read()

    done = 0
    for length in (20, 100, 1000):
        await many(length - done - 10, lambda _: turn(), 1)
        done, took = length, await median_ms(turn, 9)
        rig.model.record = True
        await turn()
        rig.model.record, body = False, json.dumps(rig.model.requests[-1][2]).encode()
        show(f"turn {length}, {len(body) // 1000} KB", f"{took:.1f} ms; bare, {await median_ms(bare, 9):.1f} ms")


async def waiting(rig):
    """10,000 runs that wait for an approval."""
    server, asking = rig.server().start(), {"permissions": {"approval": "all"}}
    await server.pace(32, 1)
    before, ids = server.megabytes, await many(10_000, lambda _: server.begin(*USUAL_RUN, **asking))
    await server.until("waiting_for_approval", len(ids))
    show("more memory", f"{server.megabytes - before:.0f} MB")
    began = time.perf_counter()
    await asyncio.to_thread(server.crash_and_restart)
    await server.play({"tokens": 1})
    show("from a crash to the end of a new run", f"{time.perf_counter() - began:.1f} s, {server.megabytes:.0f} MB")


async def recovery(rig):
    """A crash with 1,000 runs in mid-answer."""
    server, rig.model.record = rig.server().start(), True
    await many(1000, lambda _: server.begin({"tokens": 3, "gap_ms": 600_000}))
    while len(rig.model.requests) < 1000:
        await asyncio.sleep(0.05)
    began = time.perf_counter()
    await asyncio.to_thread(server.crash_and_restart)
    while len(rig.model.requests) < 2000:
        await asyncio.sleep(0.01)
    show("from the kill until each has asked the model again", f"{time.perf_counter() - began:.1f} s")
