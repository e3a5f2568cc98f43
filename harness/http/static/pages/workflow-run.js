// One run of a workflow: its phases, and the agents and steps in each.
import { get, ifOff, post } from "../lib/api.js";
import { arrange, h, perFrame, sync } from "../lib/dom.js";
import { keepFresh } from "../lib/feed.js";
import { between, count, firstLine, parseJson, pretty, shortId } from "../lib/format.js";
import { linkTo, path } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { follow } from "../lib/stream.js";
import { emptyProgress, foldProgress } from "../run/phases.js";
import { pendingCheckpoints } from "../ui/checkpoints.js";
import { icon } from "../ui/icons.js";
import { prose } from "../ui/prose.js";
import { action, crumbs, dot, facts, hasEnded, pill, problemSlot, setTitle, time, verbatim } from "../ui/widgets.js";

const PAGE = 100;

function entryRow({ kind, label, about, status, runId, tokens, error }) {
  if (kind === "restart")
    return h(
      "li.restart",
      icon("bolt"),
      h("p", h("b", "Survived a restart"), " Finished calls were recalled, not made again."),
    );
  if (!status) return h("li.note", icon("info"), h("span", kind !== "log" && h("b", `${kind}: `), label));
  return h(
    "li.entry",
    dot(status),
    h(
      ".entry-text",
      runId ? h("a", { href: linkTo(runId) }, firstLine(label)) : firstLine(label),
      about && h(".below", about),
      error && h(".error", error),
    ),
    tokens > 0 && h("span.figure", `${count(tokens)} tokens`),
    h("span.tag", kind),
  );
}

function phaseView(phase) {
  let most = PAGE;
  const [list, tally] = [h("ul.entries"), h("span.muted")];
  const earlier = action(".more", "Show earlier", () => {
    most += PAGE;
    update();
  });
  const element = h("section.card.panel", h("header", h("h2", phase.title || "Progress"), tally), earlier, list);
  function update() {
    const calls = phase.entries.filter((entry) => entry.status);
    tally.textContent = calls.length
      ? `${calls.filter((entry) => entry.status === "completed").length} of ${calls.length} done`
      : "";
    earlier.hidden = phase.entries.length <= most;
    sync(list, phase.entries.slice(-most), entryRow);
    return element;
  }
  return update;
}

function result({ result_json, error }) {
  if (error) return h("p.problem", error);
  const value = parseJson(result_json, result_json);
  const shown = typeof value === "string" ? prose(value).element : verbatim(pretty(value));
  return h("section.card.padded.stack", h("h2", "Result"), shown);
}

export function workflowRunPage({ ids: [id], signal }) {
  let url = path`/v1/script-workflow-runs/${id}`;
  const progress = emptyProgress();
  const views = new Map();
  const [failure, onError] = problemSlot();
  const [header, phases, outcome] = [h("div"), h(".stack.slot"), h(".slot")];
  let streamed = null;
  let streaming = false;

  const draw = perFrame(() => {
    for (const phase of progress.phases.values()) if (!views.has(phase)) views.set(phase, phaseView(phase));
    arrange(
      phases,
      [...views.values()].map((update) => update()),
    );
  });

  // The stream closes at the end of an attempt, so a resume needs it anew.
  async function stream({ status, updated_at }) {
    const attempt = `${status} ${updated_at}`;
    if (streaming || streamed === attempt) return;
    [streaming, streamed] = [true, attempt];
    const onFrame = (frame) => {
      foldProgress(progress, frame);
      draw();
    };
    await follow(`${url}/events`, {
      signal,
      onFrame,
      lastId: () => progress.lastId,
      isOver: () => progress.ended,
    }).catch(onError);
    streaming = false;
    // It may have been cut just after the end of an earlier attempt.
    if (status === "running") streamed = null;
    refresh();
  }

  function titleOf(run) {
    const command = (name) => () => post(`${url}/${name}`).then(refresh);
    const ended = hasEnded(run.status);
    return h(
      "header.run-header",
      h(
        ".run-title",
        h("h1", run.workflow_name),
        pill(run.checkpoint_id ? "waiting_for_checkpoint" : run.status),
        canWrite() && !ended && action(".danger", "Cancel workflow", command("cancel")),
        canWrite() &&
          ended &&
          run.status !== "completed" &&
          url.includes("/script-") &&
          action(".primary", "Resume", command("resume")),
      ),
      facts([
        ["Started", time(run.created_at)],
        ["Time", ended && between(run.created_at, run.updated_at)],
      ]),
    );
  }

  async function load() {
    // Either route knows every run, and only the first can be switched off.
    const run = (await get(url).catch(ifOff(null))) ?? (await get((url = path`/v1/workflow-runs/${id}`)));
    if (signal.aborted) return;
    setTitle(run.workflow_name);
    sync(header, [run], titleOf);
    sync(outcome, run.error || run.result_json ? [run] : [], result);
    stream(run);
  }
  const refresh = keepFresh(signal, /^(workflow|inbox|conversation)\./, load, onError);
  return [
    crumbs(h("a", { href: "#/workflows" }, "Workflows"), h("span.mono", { title: id }, shortId(id))),
    failure,
    h(".stack.narrow", header, pendingCheckpoints(signal, { runId: id }), phases, outcome),
  ];
}
