// A run and its fork, side by side from the step at which they part.
import { get } from "../lib/api.js";
import { every, h } from "../lib/dom.js";
import { keepFresh, RUN_CHANGES } from "../lib/feed.js";
import { shortId } from "../lib/format.js";
import { linkTo, path } from "../lib/route.js";
import { runHeader } from "../run/header.js";
import { transcript } from "../run/transcript.js";
import { watchRun } from "../run/watch.js";
import { pendingCheckpoints } from "../ui/checkpoints.js";
import { crumbs, empty, heading, problemSlot } from "../ui/widgets.js";

function branch(label, id, signal, options) {
  let info = null;
  const [failure, onError] = problemSlot();
  const run = watchRun(id, signal, draw, onError);
  const header = runHeader(run, { level: "h2", linked: true });
  const steps = transcript(run, options);

  function draw() {
    if (info) header.show(info);
    steps.update();
  }
  const load = async () => {
    info = await get(path`/v1/runs/${id}`);
    draw();
  };
  keepFresh(signal, RUN_CHANGES, load, onError);
  every(1000, signal, () => run.ending || draw());
  return h(
    "section.branch",
    { "aria-label": label },
    h(".card.padded", h(".label", label), failure, header.element),
    h(".stack", steps.element, pendingCheckpoints(signal, { runId: id })),
  );
}

export function comparePage({ ids: [source, fork], query, signal }) {
  if (!fork) return [heading("Two branches"), empty("fork", "This address names only one run")];
  const step = /^\d+$/.test(query.get("step")) ? Number(query.get("step")) : null;
  const shared = step
    ? `Both have the same history up to the end of step ${step}.`
    : "Both begin from the same prompt.";
  return [
    crumbs(h("a", { href: "#/runs" }, "Runs"), h("a.mono", { href: linkTo(source) }, shortId(source))),
    heading("Two branches", step === null ? "The fork begins from a step of the original." : shared),
    h(
      ".branches",
      branch("Original", source, signal, { start: step === null ? 0 : step + 1 }),
      branch("Fork", fork, signal, { numberFrom: step ?? 0 }),
    ),
  ];
}
