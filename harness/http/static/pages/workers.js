// The machines that run agents' tools.
import { get } from "../lib/api.js";
import { every, h } from "../lib/dom.js";
import { liveTable } from "../ui/table.js";
import { empty, heading, pill, time } from "../ui/widgets.js";

// No event tells of a worker that falls silent.
const POLL_MS = 10_000;

const labels = (worker) =>
  Object.entries(worker.labels ?? {}).map(([name, value]) => h("span.tag", `${name}=${value}`));

export function workersPage({ signal }) {
  const list = liveTable({
    signal,
    label: "Workers",
    changes: /^(worker|run)\./,
    columns: [
      [
        "Worker",
        (each) => [each.name, h(".below", `${each.id} · ${each.location_type} · ${each.trust_tier}`)],
        ".wide",
      ],
      ["Labels", labels, ".extra"],
      ["Status", (each) => pill(each.status)],
      ["Link", (each) => (each.connected ? "connected" : "not connected"), ".muted.extra"],
      ["Runs", (each) => each.active_runs, ".figure"],
      ["Heartbeat", (each) => time(each.last_heartbeat), ".figure.extra"],
    ],
    load: async () => ({ items: (await get("/v1/relay/workers")).workers ?? [] }),
    none: () =>
      empty(
        "workers",
        "No workers",
        "Runs work on the server's own machine. To add another, run ",
        h("code", "harness worker"),
        " there.",
      ),
  });
  every(POLL_MS, signal, () => document.hidden || list.refresh());
  return [heading("Workers", "Other machines that runs can work on."), list.element];
}
