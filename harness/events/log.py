"""The log: the only truth, and the only place where anything is written.

Appends are committed in groups: whatever is waiting goes into the next transaction, with no timer.
Nothing is acknowledged or published before its commit is on disk.
"""

import asyncio
import concurrent.futures
import logging
import sqlite3
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from sqlite_utils import Database

from harness.errors import HarnessError
from harness.events.database import naming_damage, open_database, open_for_reading
from harness.events.fact import Fact, Record, Stream
from harness.events.reader import Reader, is_full
from harness.events.scrub import Scrubber
from harness.events.tail import Page, Tail, Tails, Topic
from harness.events.views import View, refresh
from harness.events.writer import Writer, Writes, erases

logger = logging.getLogger(__name__)

T = TypeVar("T")

SCRUB_RETRY_SECONDS = 1
OVERDUE_SECONDS = 0.002
GIVE_WAY_SECONDS = 0.001

Listener = Callable[[Stream, list[Record]], None]


class Conflict(Exception):
    """A stream was not at the expected seq. Nothing was written: read again and decide again."""


class StorageUnavailable(HarnessError):
    def __init__(self, cause: Exception) -> None:
        super().__init__("storage_unavailable", f"the log cannot be written: {cause}")


class Append(NamedTuple):
    writes: Writes
    done: asyncio.Future[None]


class Aside(NamedTuple):
    db: Database
    thread: ThreadPoolExecutor


class Log:
    def __init__(self, writer: Writer, db: Database, disk: ThreadPoolExecutor, aside: Aside) -> None:
        self.db = db
        """For queries on the views. It cannot write, and sees only what is committed."""
        self.read = Reader(db.conn)
        self._writer = writer
        self._disk = disk
        self._aside = aside
        self._scrub_blocked = False
        self.position = self.read.last_position()
        """That of the last event published."""
        self._loop = asyncio.get_running_loop()
        self._tails = Tails()
        self._listeners: list[Listener] = [self._tails.publish]
        self._waiting: list[Append] = []
        self._queues: WeakValueDictionary[Stream, asyncio.Lock] = WeakValueDictionary()
        self._committer: asyncio.Task[None] | None = None
        self.on_commit_time: Callable[[float], None] = lambda seconds: None

    def append(self, writes: Writes) -> asyncio.Future[None]:
        """Queue events for several streams, all or none. Await the result only if you must.

        It fails with `Conflict` or `StorageUnavailable`, and then so do the appends queued behind it
        on the same streams. Cancelling it does not take the append back.
        """
        done = self._loop.create_future()
        self._waiting.append(Append(writes, done))
        self._commit_soon()
        return done

    async def append_next(self, stream: Stream, event: Fact) -> None:
        """Append an event that holds whatever came before it."""
        while True:
            with suppress(Conflict):
                return await self.append({stream: (self.read.head(stream), [event])})

    def queue_at(self, stream: Stream) -> asyncio.Lock:
        """For writers who would rather wait than lose a conflict. The expected seq still decides."""
        return self._queues.setdefault(stream, asyncio.Lock())

    async def caught_up(self) -> None:
        """Wait until reads see every acknowledged write. With one node they always do."""

    async def query_aside(self, query: Callable[[Database], T]) -> T:
        """Run a query that may take long on another thread, so that it stalls no stream."""
        return await self._loop.run_in_executor(self._aside.thread, query, self._aside.db)

    def tail(self, stream: Stream, seq: int = 0) -> Tail:
        def read(seq: int) -> Page:
            records = self.read.page(stream, seq)
            return Page(records, seq, seq + len(records), at_head=not is_full(records))

        return Tail(self._tails, stream, read, seq)

    def tail_across(self, topic: Topic, read: Callable[[int], Page], position: int) -> Tail:
        """Follow many streams in the order of the log. `read` gives what comes after a position."""
        return Tail(self._tails, topic, read, position)

    async def wait_until(self, followed: Stream | Topic, holds: Callable[[], bool]) -> bool:
        """Ask again after each commit to what is followed. False if the server stops first."""
        with Tail(self._tails, followed, lambda cursor: Page([]), -1) as tail:
            while not holds():
                if not await tail.change():
                    return False
        return True

    @property
    def subscribers(self) -> int:
        return sum(map(len, (*self._tails.streams.values(), *self._tails.topics.values())))

    def end_tails(self) -> None:
        self._tails.end()

    def listen(self, listener: Listener) -> None:
        """After each commit, call `listener` with the new records of each stream."""
        self._listeners.append(listener)

    async def settled(self) -> None:
        """Wait until every append made so far has succeeded or failed."""
        if self._committer:
            await asyncio.shield(self._committer)

    async def finish(self) -> None:
        """Commit what is waiting, and move it all from the WAL into the one file. Append nothing afterwards."""
        await self.settled()
        with suppress(sqlite3.Error):  # On a full disk it stays in the WAL, and is as safe there.
            self._writer.scrubber.checkpoint()

    def _commit_soon(self) -> None:
        if self._committer is None:
            # It works for everyone, and so do the tasks that its listeners start.
            self._committer = self._loop.create_task(self._commit_all(), context=Context())

    async def _commit_all(self) -> None:
        try:
            while self._waiting or self._may_scrub:
                if self._waiting:
                    await self._commit(self._next_batch())
                if self._may_scrub:
                    await self._scrub()
                # Those just answered often append at once; let them into the next transaction.
                await asyncio.sleep(0)
        finally:
            self._committer = None

    def _next_batch(self) -> list[Append]:
        """An erasure is never in a batch with other appends, which might write to what it removes."""
        erasing = erases(self._waiting[0].writes)
        batch = list(takewhile(lambda append: erases(append.writes) == erasing, self._waiting))
        del self._waiting[: len(batch)]
        return batch

    @property
    def _may_scrub(self) -> bool:
        return self._writer.scrubber.due and not self._scrub_blocked and not self._tails.ended

    async def _scrub(self) -> None:
        with suppress(sqlite3.Error, OSError):
            if await self._on_disk_thread(self._writer.scrubber.step):
                return
        self._scrub_blocked = True
        self._loop.call_later(SCRUB_RETRY_SECONDS, self.resume_scrub)

    def resume_scrub(self) -> None:
        self._scrub_blocked = False
        self._commit_soon()

    async def _commit(self, batch: list[Append]) -> None:
        stage = partial(self._writer.stage, [append.writes for append in batch])
        began = time.perf_counter()
        try:
            if erases(batch[0].writes):
                records, taken = await self._on_disk_thread(stage)
            else:
                # Staging works in memory, and on another thread each statement would queue for the GIL.
                records, taken = stage()
            await self._on_disk_thread(self._writer.commit)
        except Exception as error:
            logger.error("cannot write the log: %s", error, exc_info=not isinstance(error, sqlite3.Error))
            self._writer.abandon()
            if len(batch) == 1 or isinstance(error, sqlite3.OperationalError):
                self._fail(batch, StorageUnavailable(error))
                return
            # An event that cannot be stored must not take other tenants' appends with it.
            for append in batch:
                await self._commit([append])
            return
        self.on_commit_time(time.perf_counter() - began)
        for append, ok in zip(batch, taken, strict=True):
            if ok and not append.done.cancelled():
                append.done.set_result(None)
        if not all(taken):
            self._fail([append for append, ok in zip(batch, taken, strict=True) if not ok], Conflict())
        self._publish(records)

    async def _on_disk_thread(self, work: Callable[[], T]) -> T:
        job = self._disk.submit(work)
        timer: asyncio.TimerHandle

        def give_way(overdue: float) -> None:
            # A busy loop can keep the thread from the GIL for a second. Blocking hands it over;
            # blocking ever more rarely keeps a disk that really is slow from slowing the loop.
            nonlocal timer
            if not concurrent.futures.wait([job], GIVE_WAY_SECONDS).done:
                timer = self._loop.call_later(overdue, give_way, min(overdue * 2, 0.05))

        timer = self._loop.call_later(OVERDUE_SECONDS, give_way, OVERDUE_SECONDS * 2)
        try:
            return await asyncio.wrap_future(job)
        finally:
            timer.cancel()

    def _fail(self, failed: list[Append], error: Exception) -> None:
        broken = {stream for append in failed for stream in append.writes}
        waiting, self._waiting = self._waiting, []
        for append in waiting:
            if broken.isdisjoint(append.writes):
                self._waiting.append(append)
            else:
                broken.update(append.writes)
                failed.append(append)
        for append in failed:
            if not append.done.cancelled():
                append.done.set_exception(error)
                append.done.exception()  # Not every append is awaited, and that is no fault to report.

    def _publish(self, records: list[Record]) -> None:
        by_stream: defaultdict[Stream, list[Record]] = defaultdict(list)
        for record in records:
            by_stream[record.stream].append(record)
        self.position = records[-1].position if records else self.position
        for stream, news in by_stream.items():
            for listener in self._listeners:
                try:
                    listener(stream, news)
                except Exception:
                    logger.exception("a listener failed on %s", stream.name)


@asynccontextmanager
async def open_log(path: Path, views: Sequence[View]) -> AsyncIterator[Log]:
    with naming_damage(path), ExitStack() as resources:
        writing, file = open_database(path, resources)
        refresh(writing, views)
        reading, reading_aside = open_for_reading(path, resources), open_for_reading(path, resources)
        disk, aside = (resources.enter_context(ThreadPoolExecutor(1, name)) for name in ("commit", "query"))
        log = Log(Writer(writing.conn, views, Scrubber(writing.conn, file)), reading, disk, Aside(reading_aside, aside))
        log.resume_scrub()
        try:
            yield log
        finally:
            log.end_tails()
            await log.settled()
