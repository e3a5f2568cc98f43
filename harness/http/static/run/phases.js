// A workflow's events, folded into phases of agents, steps and remarks.

export const emptyProgress = () => ({ phases: new Map(), current: "", open: [], lastId: "", ended: false });

function phaseOf(progress, title) {
  if (!progress.phases.has(title)) progress.phases.set(title, { title, entries: [] });
  return progress.phases.get(title);
}

function add(progress, entry, phase) {
  const made = { ...entry, id: progress.lastId };
  phaseOf(progress, phase || progress.current).entries.push(made);
  if (made.status) progress.open.push(made);
}

function begin(progress, key, entry, phase) {
  // A call in flight at a restart may be told of again.
  if (!progress.open.some((each) => each.key === key && each.runId && each.runId === entry.runId)) {
    add(progress, { ...entry, key, status: "running" }, phase);
  }
}

function finish(progress, key, status, { error, total_tokens }) {
  const at = progress.open.findIndex((entry) => entry.key === key);
  if (at >= 0) Object.assign(progress.open.splice(at, 1)[0], { status, error, tokens: total_tokens });
}

function end(progress) {
  for (const entry of progress.open.splice(0)) entry.status = "cancelled";
  progress.ended = true;
}

const remark = (kind) => (progress, p) => add(progress, { kind: p.kind ?? kind, label: p.message });

const FOLDS = {
  started(progress, p) {
    progress.ended = false;
    if (p.resumed) add(progress, { kind: "log", label: "Resumed. What had succeeded is recalled." });
  },
  "phase.started": (progress, p) => phaseOf(progress, (progress.current = p.phase)),
  "agent.started"(progress, p) {
    const about = p.label && p.label !== p.prompt ? p.prompt : "";
    begin(progress, p.run_id, { kind: "agent", label: p.label || p.prompt, about, runId: p.run_id }, p.phase);
  },
  "agent.completed": (progress, p) => finish(progress, p.run_id, "completed", p),
  "agent.failed": (progress, p) => finish(progress, p.run_id, "failed", p),
  "step.started": (progress, p) => begin(progress, p.step_id, { kind: p.type, label: p.step_id, runId: p.run_id }),
  "step.completed": (progress, p) => finish(progress, p.step_id, "completed", p),
  "step.failed": (progress, p) => finish(progress, p.step_id, "failed", p),
  question: (progress, p) => begin(progress, p.call_id, { kind: "question", label: p.message }),
  log: remark("log"),
  feedback: remark("feedback"),
  finding: remark("finding"),
  warning: remark("warning"),
  recovered: (progress) => add(progress, { kind: "restart" }),
  completed: end,
  failed: end,
};

export function foldProgress(progress, { id, type, data }) {
  progress.lastId = id;
  FOLDS[type.slice("workflow.".length)]?.(progress, data);
}
