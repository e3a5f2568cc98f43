"""A finished run in figures."""

from collections.abc import Sequence

from harness.events import run as ev
from harness.events.fact import Fact
from harness.projections.run_state import fold_run
from harness.projections.runs import STATUS_AFTER
from harness.shapes.runs import CallSummary, RunSummary


def summarize(run_id: str, events: Sequence[Fact]) -> RunSummary:
    meter, last = fold_run(run_id, events).meter, events[-1]
    used = meter.cumulative_usage
    return RunSummary(
        run_id=run_id,
        status=STATUS_AFTER[type(last)],
        steps_taken=sum(isinstance(event, ev.TurnCompleted) for event in events),
        total_prompt_tokens=used.prompt_tokens,
        total_completion_tokens=used.completion_tokens,
        total_cost_usd=meter.cumulative_cost_usd,
        cost_status=meter.cost_status,
        tool_calls=[CallSummary(e.tool, e.step) for e in events if isinstance(e, ev.ToolStarted)],
        cache_hit_rate=used.cached_prompt_tokens / used.prompt_tokens if used.prompt_tokens else 0.0,
        error=last.error if isinstance(last, ev.RunFailed) else "",
    )
