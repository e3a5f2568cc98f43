// A run's events, folded into steps of items. Each has a `version`, so that views redraw only what changed.
import { count, dollars, duration } from "../lib/format.js";

// A call that a crash cut off has no event of its own, only this error.
const CUT_OFF = "outcome unknown: the server stopped";

const NOTES = {
  "workspace.provisioned": (p) =>
    p.worker_id
      ? `Works on the worker ${p.worker_id}.`
      : `Works in a folder of its own${p.branch ? `, on the branch ${p.branch}` : ""}.`,
  "workspace.provision_failed": (p) => `The workspace could not be made: ${p.error}`,
  "prompt.warning": (p) => p.message,
  "step_budget.pressure": (p) => `The model was told to wrap up. Steps left: ${p.steps_remaining}.`,
  "run.repeat_warning": () => "The model was told that it is looping.",
  "auto_compact.completed": (p) =>
    `History compacted from ${count(p.before_tokens)} to ${count(p.after_tokens)} tokens.`,
  "context.compacted": () => "A client compacted the history.",
  "llm.empty_response.retry": () => "The model's reply was empty, so it was asked again.",
  "output.rejected": (p) => `The answer missed its schema: ${p.error}`,
  "run.cost_limit_reached": (p) => `The cost limit of ${dollars(p.max_cost_usd)} was reached.`,
};

function add(step, item) {
  step.items.push(Object.assign(item, { version: 0 }));
  return item;
}

function change(item, fields) {
  if (item) Object.assign(item, fields, { version: item.version + 1 });
}

function survived(run, step, text, title = "Survived a crash") {
  run.restarts += 1;
  step.restarted = true;
  add(step, { kind: "restart", title, text });
}

function stream(run, step, name, blank, text) {
  if (!run.draft.has(name)) run.draft.set(name, add(step, { ...blank, text: "" }));
  change(run.draft.get(name), { text: run.draft.get(name).text + text });
}

function discard(run, step, which = () => true) {
  const dropped = new Set([...run.draft.values()].filter(which));
  if (dropped.size) step.items = step.items.filter((item) => !dropped.has(item));
}

const isDraftCall = (item) => item.kind === "draft";

function call(run, step, { call_id, tool, arguments: args = "" }) {
  if (!run.calls.has(call_id)) {
    run.calls.set(call_id, add(step, { kind: "call", tool, args, state: "running", printed: "" }));
    step.tools.push(tool);
  }
  return run.calls.get(call_id);
}

const callIs = (fields) => (run, step, p) => change(call(run, step, p), fields);

function end(run, step, p, time, type) {
  run.ending = { ...p, status: type.slice("run.".length), time };
  step.end ??= time;
  discard(run, step, isDraftCall);
  for (const each of run.calls.values()) {
    if (each.state === "running" || each.state === "waiting") change(each, { state: "stopped" });
  }
}

const FOLDS = {
  "run.started"(run, step, p) {
    run.opening = p;
    if (!p.carries_on) add(step, { kind: "user", label: "Prompt", text: p.prompt });
  },
  "steering.received": (run, step, p) => add(step, { kind: "user", label: "Steering", text: p.message }),
  "run.step.started"(run, step, p, time) {
    run.steps[step.number - 1].end ??= time;
    step.end = null;
  },
  "run.step.completed": (run, step, p, time) => (step.end = time),
  "llm.turn.requested": (run) => run.draft.clear(),
  "assistant.message.delta": (run, step, p) => stream(run, step, "text", { kind: "text" }, p.content),
  "assistant.thinking.delta": (run, step, p) => stream(run, step, "thinking", { kind: "thinking" }, p.content),
  "tool.call.delta": (run, step, p) => stream(run, step, p.index, { kind: "draft", tool: p.tool }, p.arguments),
  "llm.turn.interrupted"(run, step, p) {
    discard(run, step);
    run.draft.clear();
    const again = "The server stopped during a model call. Only that call was made again.";
    if (p.reason === "restart") survived(run, step, again);
    else if (p.reason === "shutdown") survived(run, step, again, "Survived a restart");
    else
      add(step, {
        kind: "note",
        text: `The model call failed, to be tried again in ${duration(p.retry_in_ms ?? 0)}: ${p.error}`,
      });
  },
  "usage.delta"(run, step, p) {
    step.cost += p.turn_cost_usd;
    step.tokens += p.turn_usage.total_tokens;
    run.cost = p.cumulative_cost_usd;
    run.tokens = p.cumulative_usage.total_tokens;
    run.priced ||= p.cost_status === "available";
  },
  "llm.turn.completed"(run, step, p, time) {
    step.replied = time;
    discard(run, step, isDraftCall);
  },
  "assistant.message"(run, step, p) {
    stream(run, step, "text", { kind: "text" }, "");
    change(run.draft.get("text"), { text: p.content });
  },
  "tool.call.started": call,
  "tool.call.blocked": (run, step, p) => change(call(run, step, p), { state: "failed", error: `Blocked: ${p.reason}` }),
  "tool.approval_required": callIs({ state: "waiting" }),
  "tool.result_required": callIs({ state: "waiting" }),
  "run.waiting_for_user": callIs({ state: "waiting" }),
  "tool.approval_granted": callIs({ state: "running", verdict: "approved" }),
  "tool.approval_denied": callIs({ state: "running", verdict: "denied" }),
  "tool.call.dispatched": (run, step, p, time) => (call(run, step, p).dispatched ??= time),
  "tool.output.delta"(run, step, p) {
    const item = call(run, step, p);
    change(item, { printed: item.printed + p.content });
  },
  "tool.call.completed"(run, step, p, time) {
    const item = call(run, step, p);
    // The reported time of a delegation leaves out the wait for its subagent.
    const ms = Math.max(p.duration_ms, time - (item.dispatched ?? time));
    const cutOff = p.error?.startsWith(CUT_OFF);
    const state = cutOff ? "stopped" : p.error ? "failed" : "done";
    change(item, { state, output: p.output, error: p.error, ms: cutOff ? undefined : ms });
    if (cutOff) survived(run, step, `The server stopped during ${p.tool}. That call was not repeated.`);
  },
  "run.recovered": (run, step) =>
    survived(run, step, "The server stopped during calls that only read, so they ran again."),
  "todos.updated": (run, step, p) => (run.todos = p.todos),
  "run.completed": end,
  "run.failed": end,
  "run.cancelled": end,
};

export function emptyRun() {
  const totals = { cost: 0, tokens: 0, restarts: 0, priced: false };
  return {
    events: [],
    steps: [],
    calls: new Map(),
    draft: new Map(),
    todos: [],
    opening: null,
    ending: null,
    ...totals,
  };
}

/** Step 0 is all that comes before the first. */
export function fold(run, event) {
  const { type, payload } = event;
  const time = Date.parse(event.timestamp);
  run.events.push(event);
  if (type === "max_turns.exhausted") return; // It names the step that was not taken.
  while (run.steps.length <= payload.step) {
    run.steps.push({ number: run.steps.length, items: [], tools: [], start: time, cost: 0, tokens: 0, version: 0 });
  }
  const step = run.steps[payload.step];
  step.version += 1;
  if (type in NOTES) add(step, { kind: "note", text: NOTES[type](payload) });
  else FOLDS[type]?.(run, step, payload, time, type);
}
