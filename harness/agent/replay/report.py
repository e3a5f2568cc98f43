"""What a check of a recording tells its caller."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from harness.agent.replay.drift import Difference, Replayed, replay
from harness.agent.replay.integrity import mismatches
from harness.agent.replay.rollout import Rollout
from harness.agent.replay.today import Configuration
from harness.errors import invalid
from harness.tools.tool import Tool

MAX_MISMATCHES = 100


class Integrity(TypedDict):
    events_replayed: int
    step_count: int
    matched: bool
    mismatches: list[str] | None


class Drift(TypedDict):
    matched: bool
    first_difference: Difference | None
    changed_steps: list[int] | None
    removed_steps: list[int] | None
    added_steps: None
    divergent_tool_calls: None
    cost_delta_usd: float
    outcome_diff: str
    score: dict[str, Any]


class ReplayReport(TypedDict):
    """Without `detect_drift`, the fields of `integrity` stand in its place."""

    mode: NotRequired[str]
    matched: bool
    integrity: NotRequired[Integrity]
    drift: NotRequired[Drift | None]
    events_replayed: NotRequired[int]
    step_count: NotRequired[int]
    mismatches: NotRequired[list[str] | None]


def problems_in(rollout: Rollout) -> list[str]:
    unfinished = ["the recording stops before the run's end"] if rollout.outcome == "unknown" else []
    return [*rollout.gaps, *mismatches(rollout.events), *unfinished][:MAX_MISMATCHES]


def integrity_report(rollout: Rollout) -> Integrity:
    found = problems_in(rollout)
    return {
        "events_replayed": rollout.lines,
        "step_count": rollout.last_step,
        "matched": not found,
        "mismatches": found or None,
    }


def drift_report(rollout: Rollout, tools: Mapping[str, Tool], today: Configuration) -> dict[str, Any]:
    if not rollout.run_id:
        raise invalid("a recording of the Go server's has no digests of its requests, so it cannot show drift")
    integrity = integrity_report(rollout)
    drift = _drift(rollout, replay(rollout, tools, today)) if integrity["matched"] else None
    return {"matched": bool(drift and drift["matched"]), "integrity": integrity, "drift": drift}


def _drift(rollout: Rollout, replayed: Replayed) -> Drift:
    first = replayed.differences[0] if replayed.differences else None
    changed = sorted({difference.step for difference in replayed.differences})
    unreached = sorted({each.step for each in rollout.events if replayed.diverged and each.step > changed[-1]})
    recorded_cost = rollout.events[-1].cost_totals.cost_usd_total  # type: ignore[attr-defined]
    return {
        "matched": first is None,
        "first_difference": first,
        "changed_steps": changed or None,
        "removed_steps": unreached or None,
        # The replies are the recorded ones, so a replay can neither add a step nor make another call.
        "added_steps": None,
        "divergent_tool_calls": None,
        "cost_delta_usd": round(replayed.cost_usd - recorded_cost, 12),
        "outcome_diff": "diverged" if replayed.diverged else "identical",
        "score": {
            "winner": "a" if replayed.diverged else "tie",
            "reasons": [f"step {first.step}: {first.detail}" if first else "runs are equivalent"],
        },
    }
