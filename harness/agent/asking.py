"""Asking the model, and what follows from each way that this can go."""

import asyncio
import random
from contextlib import suppress

from harness.agent.actions import Action, Note, Wait, cancelled, failed
from harness.agent.auto_compaction import is_crowded, make_room
from harness.agent.live import LiveRun
from harness.agent.opening import fallback_warning, next_fallback
from harness.agent.prompt import active_rules, request_digest
from harness.agent.retrying import backoff
from harness.agent.turn import Turn, estimated_cost, metered
from harness.errors import HarnessError
from harness.events import run as ev
from harness.projections.transcript import streamed_characters
from harness.providers.failures import stated_window
from harness.providers.model import ModelError, Prompt, Route


class Asking:
    def __init__(self, live: LiveRun) -> None:
        self._live = live
        self._turn: Turn | None = None

    async def perform(self) -> Action | None:
        live = self._live
        try:
            async with live.interruptible():
                return await self._ask()
        except HarnessError as error:
            return failed(live.run, str(error), error.code)
        except ModelError as error:
            return await self._after(error)
        turn = self._turn
        cost = turn.estimated_cost_usd if turn else 0.0
        if live.inbox.cancelled:
            return cancelled(live.run, turn.draft if turn else "", estimated_cost_usd=cost)
        live.record([ev.TurnInterrupted(live.run.step, "shutdown", estimated_cost_usd=cost)])
        return Wait()

    async def _ask(self) -> Note:
        live, step = self._live, self._live.run.step
        injected = [ev.RuleInjected(step, rule.id, tool) for rule, tool in active_rules(live.run)]
        live.record([ev.TurnRequested(step), *injected])
        route = await live.route(live.run.provider)
        await live.journal.commit()
        live.world.check_spend(live.stream.tenant)
        prompt = await self._prompt_that_fits()
        try:
            return await self._call(route, prompt)
        except ModelError as error:
            if live.run.spec.fallbacks is None or self._begun or not error.unavailable:
                raise
            return await self._fall_back(route, prompt, error)

    @property
    def _begun(self) -> bool:
        return self._turn is not None and self._turn.begun

    async def _call(self, route: Route, prompt: Prompt) -> Note:
        live = self._live
        await live.journal.commit()
        self._turn = turn = Turn(live.run.step, route, live.transcript.request_tokens(prompt.opening.tokens))
        reply = await route.complete(prompt, lambda delta: live.show(turn.progress(delta)))
        return Note(turn.answered(live.run, reply, request_digest(prompt, live.transcript)))

    async def _fall_back(self, first: Route, prompt: Prompt, first_error: ModelError) -> Note:
        """Try each other provider once. If none answers, the first is retried as it would have been."""
        live, error, tried = self._live, first_error, [first.provider]
        while route := await next_fallback(live, live.run.spec.fallbacks or [live.world.router.default], tried):
            await self._move_to(route, error)
            tried.append(route.provider)
            try:
                return await self._call(route, prompt)
            except ModelError as another:
                if self._begun:
                    raise
                error = another
        if len(tried) > 1:
            await self._move_to(first, error)
        raise first_error

    async def _move_to(self, route: Route, error: ModelError) -> None:
        run, window = self._live.run, await route.window()
        resolved = ev.ProviderResolved(run.step, run.spec.called_model, route.provider, window.tokens)
        self._live.record([fallback_warning(run.step, run.provider, route.provider, error), resolved])

    async def _prompt_that_fits(self) -> Prompt:
        live = self._live
        before = after = live.transcript.request_tokens((prompt := live.prompt()).opening.tokens)
        if is_crowded(live.run, before):
            await make_room(live, before)
            after = live.transcript.request_tokens((prompt := live.prompt()).opening.tokens)
        if live.run.overflows and after >= before >= live.run.window:
            raise ModelError("the conversation does not fit the model's window, and compaction could not shorten it")
        return prompt

    async def _after(self, error: ModelError) -> Action | None:
        live, turn = self._live, self._turn
        if turn and error.billed:
            live.record([metered(live.run, turn.route, error.billed, turn.prompt_tokens)])
        # A provider bills for a call once it has begun to answer.
        run, cost = live.run, turn.estimated_cost_usd if turn and turn.begun and not error.billed else 0.0
        if error.overflow and turn and not run.overflows:
            window = min(run.window, turn.prompt_tokens, stated_window(error) or run.window)
            return Note([ev.TurnInterrupted(run.step, "context_overflow", str(error), 0, cost, window)])
        wait = backoff(error, run.provider_errors)
        if wait is None:
            overflowed = "context_overflow" if error.overflow or (run.overflows and not turn) else ""
            return failed(run, f"provider completion failed: {error}", overflowed, estimated_cost_usd=cost)
        live.record([ev.TurnInterrupted(run.step, "provider_error", str(error), int(wait * 1000), cost)])
        await rest(live, wait)
        return None


async def void_turn(live: LiveRun) -> None:
    """Close a model call that a crash cut off, at a guess of its cost."""
    cost = 0.0
    with suppress(ModelError):
        route = await live.route(live.run.provider)
        streamed = streamed_characters(live.world.log.db, live.stream)
        cost = estimated_cost(route, live.transcript.request_tokens(live.prompt().opening.tokens), streamed // 4)
    live.record([ev.TurnInterrupted(live.run.step, "restart", estimated_cost_usd=cost)])
    await after_crash(live)


async def after_crash(live: LiveRun) -> None:
    """If one run keeps killing the server, uneven waits let the others get ahead of it and reset their counts."""
    await live.journal.commit()
    if live.run.crashes > 2:
        await rest(live, random.uniform(0, live.run.crashes / 2))


async def rest(live: LiveRun, seconds: float) -> None:
    live.journal.send()
    async with live.interruptible():
        await asyncio.sleep(seconds)
