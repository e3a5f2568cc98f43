"""The server's side of the launcher."""

import asyncio
import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

Sink = Callable[[bytes], None]

LAUNCHER = [sys.executable, "-I", "-S", "-X", "utf8", str(Path(__file__).with_name("launcher.py"))]
PARTING_SECONDS = 2
BUSY_SECONDS = 0.002


@cache
def _launcher() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    """One for the whole program, started by the first command. It ends when we do."""
    ours, theirs = socket.socketpair()
    theirs.setblocking(True)
    with theirs:
        process = subprocess.Popen(
            LAUNCHER, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, cwd="/", env={}, start_new_session=True
        )
    ours.setblocking(False)
    return ours, process


async def _hand_over(descriptors: Sequence[int]) -> None:
    if _launcher()[1].poll() is not None:
        _launcher()[0].close()
        _launcher.cache_clear()
    while True:
        with suppress(BlockingIOError):
            socket.send_fds(_launcher()[0], [b"!"], descriptors)
            return
        await asyncio.sleep(BUSY_SECONDS)


class Process:
    """A command under its keeper. Its output ends when that does, which is after every process of the command."""

    def __init__(self, mechanism: str, out: Sink, err: Sink) -> None:
        self.mechanism = mechanism
        self.exit_code = -1
        """Also -1 for a command that was killed."""
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._sinks = out, err
        self._open: set[int] = set()

    async def start(self, how: Sequence[object], stdin: int, inherited: Sequence[int]) -> None:
        """`how` is the arguments of the launcher's `become`. The command gets `inherited` under the same numbers."""
        request = marshal.dumps([[0, 1, 2, *inherited], *how])
        self._lifeline, far_end = socket.socketpair()
        far_end.setblocking(True)
        self._lifeline.setblocking(False)
        try:
            with far_end, ExitStack() as theirs:
                outputs = [self._pipe_to(sink, theirs) for sink in self._sinks]
                await _hand_over([far_end.fileno(), stdin, *outputs, *inherited])
            with suppress(BrokenPipeError, ConnectionResetError):  # The launcher has said why on its stderr.
                await self._loop.sock_sendall(self._lifeline, len(request).to_bytes(8) + request)
        except BaseException:
            self._close_all()
            raise

    async def end(self) -> None:
        try:
            if not self.ended.done():
                with suppress(OSError):
                    self._lifeline.shutdown(socket.SHUT_WR)
                await asyncio.wait([self.ended], timeout=PARTING_SECONDS)
            with suppress(OSError, IndexError):
                self.exit_code = self._lifeline.recv(1)[0]
        finally:
            self._close_all()

    def _pipe_to(self, sink: Sink, theirs: ExitStack) -> int:
        # Not a socket, on which `> /dev/stderr` would fail.
        reading, writing = os.pipe()
        theirs.callback(os.close, writing)
        self._open.add(reading)
        self._loop.add_reader(reading, self._read, reading, sink)
        return writing

    def _read(self, pipe: int, sink: Sink) -> None:
        if data := os.read(pipe, 1 << 16):
            sink(data)
        else:
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        os.close(pipe)
        self._open.remove(pipe)
        if not self._open:
            self.ended.set_result(None)

    def _close_all(self) -> None:
        self._lifeline.close()
        for pipe in list(self._open):
            self._close(pipe)
