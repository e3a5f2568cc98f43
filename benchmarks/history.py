"""Time reading, searching, erasing, starting and rebuilding with many runs stored.

    python -m benchmarks.history [RUNS]

One real run (a file read, then a 20-token answer sent token by token) is copied into the log RUNS
times, each copy with words of its own, drawn as in a natural language. The server is real, with auth on.
"""

import asyncio
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import accumulate
from pathlib import Path

import httpx2
from msgspec.structs import replace
from sqlite_utils import Database

from harness.events import run as ev
from harness.events.conversation import RunJoined, conversation_stream
from harness.events.inbox import InboxClosed, inbox_of
from harness.events.log import open_log
from harness.events.reader import Reader
from harness.http.api import ROUTES
from harness.http.routes import PARAMETER
from harness.projections.views import VIEWS
from tests.support.model import Model, call, say
from tests.support.server import HARNESSD, Server
from tests.support.waiting import until

LEFT_OUT = "/v1/events", "/v1/conversations/search", "/v1/runs/{run_id}/input", "/v1/conversations/{name}/events"
"""They never end, or need more than a finished run."""
chance = random.Random(0)
WORDS = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(2, 9))) for _ in range(30_000)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def words(count):
    return [f"{word} " for word in chance.choices(WORDS, cum_weights=ZIPF, k=count)]


def reworded(template, tokens):
    answer = words(tokens)
    for event in template:
        match event:
            case ev.RunStarted():
                yield replace(event, prompt="".join(words(15)))
            case ev.ToolCompleted():
                yield replace(event, output=f'{{"content":"{"".join(words(30))}"}}')
            case ev.UsageDelta(step=2):
                yield from (ev.TextDelta(2, token) for token in answer)
                yield event
            case ev.TurnCompleted(step=2):
                yield replace(event, message=replace(event.message, content="".join(answer)))
            case ev.AssistantMessage():
                yield replace(event, content="".join(answer))
            case ev.RunCompleted():
                yield replace(event, output="".join(answer))
            case _:
                yield event


async def fill(path, template, count, tokens=20):
    ids = [f"run_{uuid.uuid4()}" for _ in range(count)]
    async with open_log(path, VIEWS) as log:
        for number, run_id in enumerate(ids):
            run = ev.run_stream("default", run_id, run_id)
            joined = {conversation_stream("default", run_id): (0, [RunJoined(run_id, "default")])}
            log.append({run: (0, list(reworded(template, tokens))), inbox_of(run): (0, [InboxClosed()]), **joined})
            if number % 100 == 0:
                await log.settled()
    return ids


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def start_time(server):
    times = [(seconds(server.start), server.stop())[0] for _ in range(5)]
    return f"{statistics.median(times):.2f} s"


def paths_of(ids):
    """Each list, and each lookup of a run or a conversation, from the table of routes."""
    paths = {}
    for path in (route.path for route in ROUTES if route.method == "GET" and route.path not in LEFT_OUT):
        if "{" not in path or path.startswith(("/v1/runs/", "/v1/conversations/")):
            paths[path] = lambda path=path: PARAMETER.sub(chance.choice(ids), path)
    return paths | {
        "runs, a later page": lambda: f"/v1/runs?cursor={chance.choice(ids)}",
        "runs, a rare status": lambda: "/v1/runs?status=failed",
        "conversations, a later page": lambda: f"/v1/conversations?offset={chance.randrange(5000)}",
        "search, a rare word": lambda: f"/v1/conversations/search?q={chance.choice(WORDS[10_000:])}",
        "search, a common word": lambda: f"/v1/conversations/search?q={chance.choice(WORDS[:10])}",
        "search, three typical words": lambda: f"/v1/conversations/search?q={''.join(words(3))}",
    }


def time_routes(api, ids):
    """Meanwhile a second client asks for /healthz, which waits as long as a live stream would."""
    get = partial(httpx2.Client.request, api, "GET")  # The tests' own would check each answer too.

    def times(path):
        return sorted(seconds(lambda: get(path()).raise_for_status()) for _ in range(100))

    with ThreadPoolExecutor(1) as thread:
        for name, path in paths_of(ids).items():
            asking = thread.submit(times, path)
            waits = []
            while not wait([asking], timeout=0.005).done:
                waits.append(seconds(lambda: get("/healthz")))
            median, p99, stall = asking.result()[50] * 1000, asking.result()[98] * 1000, max(waits) * 1000
            print(f"{name:40}{median:5.1f} ms, p99 {p99:5.1f} ms; the longest wait of another, {stall:4.1f} ms")


def main(count, folder, model):
    with Server(folder, model) as server:
        server.checks_log, path = False, server.home / "harness.db"
        run_id = server.start().api.play(model.script(call("read", path="f"), say("ok")))[0]["run_id"]
        server.stop()
        with Database(path) as db:
            template = Reader(db.conn).events(ev.run_stream("default", run_id, run_id), without=ev.DELTAS)
        print(f"{'start, empty':32}{start_time(server)}")

        sizes = []
        for tokens in (100, 1100):
            shutil.copy(path, sample := folder / f"{tokens}.db")
            asyncio.run(fill(sample, template, 200, tokens))
            with Database(sample) as db:
                sizes.append(
                    db.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()[0]
                )
        print(f"{'disk, a streamed token':32}{(sizes[1] - sizes[0]) / 200_000:.0f} bytes")

        ids = asyncio.run(fill(path, template, count))
        print(f"{'start, full':32}{start_time(server)}")
        time_routes(server.start().api, ids)
        with Database(path) as db:
            events = db.table("events").count
            print(f"{count} runs, {events} events, {path.stat().st_size >> 20} MiB")
            answered = seconds(lambda: server.api.delete(f"/v1/conversations/{ids[0]}").raise_for_status())
            scrubbed = seconds(lambda: until(lambda: not db.execute("pragma user_version").fetchone()[0], 120))
        print(f"{'erase':32}{answered * 1000:.0f} ms, and off the disk {scrubbed:.1f} s later")
        server.stop()
        command = [Path(HARNESSD).with_name("harness"), "rebuild"]
        took = seconds(
            lambda: subprocess.run(command, env={"HARNESS_HOME": server.home}, check=True, capture_output=True)
        )
        print(f"{'rebuild':32}{events / took:,.0f} events a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, Model() as scripted:
        main(int(sys.argv[1]) if sys.argv[1:] else 26_000, Path(name), scripted)
