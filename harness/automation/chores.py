"""Background tasks whose work is in the log, so that any of them can be tried again or dropped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable

from harness.events.log import Conflict, StorageUnavailable

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1
RETRY_AFTER_A_BUG_SECONDS = 60


class Chores:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._stopped = False

    def begin(self, name: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        """Unless one of that name is under way."""
        if name not in self._tasks and not self._stopped:
            self._tasks[name] = asyncio.create_task(self._persist(name, work))

    async def stop(self) -> None:
        self._stopped = True
        for task in (tasks := list(self._tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _persist(self, name: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await work()
                del self._tasks[name]
                return
            except Conflict:
                continue
            except StorageUnavailable:
                await asyncio.sleep(RETRY_SECONDS)
            except Exception:
                logger.exception("%s failed on an internal error", name)
                await asyncio.sleep(RETRY_AFTER_A_BUG_SECONDS)
