"""Pacing the model calls that share a cost limit, so that many begun at once cannot run far past it.

A call's cost is in the log only once it ends. Until then an estimate is set aside here, on which only timing depends.
"""

import asyncio
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

Limits = Mapping[Hashable, Callable[[], float]]
"""How to learn what is left of each limit. The widest comes first, so no two calls wait for each other."""


@dataclass
class Allowance:
    estimates: list[float] = field(default_factory=list)
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    call_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def give_back(self, estimate: float) -> None:
        self.estimates.remove(estimate)
        self.call_ended.set()


class Allowances:
    def __init__(self) -> None:
        self._by_limit: WeakValueDictionary[Hashable, Allowance] = WeakValueDictionary()

    async def set_aside(self, estimate: float, limits: Limits, during: ExitStack) -> None:
        """It waits while the calls in flight may use up what is left."""
        for name, left in limits.items():
            allowance = self._by_limit.setdefault(name, Allowance())
            async with allowance.queue:
                while allowance.estimates and 0 < left() <= sum(allowance.estimates):
                    allowance.call_ended.clear()
                    await allowance.call_ended.wait()
                allowance.estimates.append(estimate)
                during.callback(allowance.give_back, estimate)
