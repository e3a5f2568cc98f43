"""`harness demo`: a run that outlives its server, with a scripted model and real tools."""

import json
import os
import signal
import site
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from harness.cli.keys import link_to, open_browser
from harness.cli.screen import Screen
from harness.cli.terminal import note
from harness.cli.watching import exit_code
from harness.client.clients import Client

PROMPT = "The invoice total is wrong. Fix it, then bill the customer."
INVOICE = 'price=30\nquantity=4\necho "total: $((price + quantity))"\n'
LAST_WORDS = "The total now multiplies price by quantity, "


def _turn(said: str, tool: str = "", **arguments: Any) -> dict[str, Any]:
    calls = [{"name": tool, "arguments": json.dumps(arguments)}] if tool else []
    usage = {"prompt": 900, "completion": 40}
    return {"content": said, "deltas": [{"content": said}], "tool_calls": calls, "usage": usage, "delay_ms": 300}


TURNS = [
    _turn("I will see what it prints.", "bash", command="sh invoice.sh"),
    _turn("It adds where it should multiply.", "edit", path="invoice.sh", old_text="price + ", new_text="price * "),
    _turn("Now the one thing that must not happen twice.", "bash", command="sh invoice.sh | tee -a billed.txt"),
    _turn(f"{LAST_WORDS}and the customer is billed 120.") | {"deltas": [{"content": LAST_WORDS}], "delay_ms": 1500},
]


class Stage:
    """A server on a temporary home, which nothing of the user's own settings reaches."""

    def __init__(self, folder: Path) -> None:
        self.workspace, self._output = folder / "workspace", folder / "server.txt"
        self.workspace.mkdir()
        (self.workspace / "invoice.sh").write_text(INVOICE)
        (folder / "turns.json").write_text(json.dumps(TURNS))
        self._key = folder / ".harness/admin.key"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HARNESS_")} | {
            "HOME": str(folder),
            "PYTHONUSERBASE": site.getuserbase(),
            "HARNESS_ADDR": self.address,
            "HARNESS_WORKSPACE": str(self.workspace),
            "HARNESS_PROVIDER": "fake",
            "HARNESS_FAKE_TURNS": str(folder / "turns.json"),
        }

    def start(self) -> str:
        """It gives the admin key."""
        with self._output.open("w") as output:
            command = [sys.executable, "-P", "-m", "harness.cli.daemon"]
            self.process = subprocess.Popen(command, env=self._environment, stdout=output, stderr=output)
        while "listening on" not in self._output.read_text():
            if self.process.poll() is not None:
                raise click.ClickException(f"the server did not start:\n{self._output.read_text()}")
            time.sleep(0.02)
        return self._key.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextmanager
def _staged() -> Iterator[tuple[Stage, Client]]:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with TemporaryDirectory(prefix="harness-demo-") as folder:
        stage = Stage(Path(folder).resolve())
        try:
            with Client(f"http://{stage.address}", stage.start()) as client:
                yield stage, client
        finally:
            stage.kill()


def play(stay_open: bool) -> int:
    note("A real server on a temporary home, with a scripted model and real tools.\n", bold=True)
    with _staged() as (stage, client):
        for check in client.checks().checks:
            if check.name == "sandbox" and not check.ok:
                raise click.ClickException(check.detail)
        note(f"> {PROMPT}\n", bold=True)
        run_id, screen, crashed = client.start(PROMPT).run_id, Screen(), False
        for event in client.events(run_id):
            screen.show(event)
            if event.payload.get("content") == LAST_WORDS and not crashed:
                crashed = True
                screen.say(f"\nkill -9 {stage.process.pid}: the server dies in mid-sentence.", fg="red", bold=True)
                stage.kill()
                note("Starting it again on the same file. Nobody resends anything.\n", bold=True)
                stage.start()
        bills = (stage.workspace / "billed.txt").read_text().splitlines()
        note(f"\nLines in billed.txt: {len(bills)}. The run went on from where it was.", fg="green", bold=True)
        if not stay_open:
            note("`harness demo --open` shows it in the console. For a server of your own, run `harnessd`.")
            return exit_code(event)
        if not open_browser(link := link_to(client, run_id)):
            note(link)
        note(f"The console is at {client.url} until you press Ctrl-C.")
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
    return 0
