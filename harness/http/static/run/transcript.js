// A run's steps. Only a window of them is on the page, however many there are.
import { arrange, fill, h, perFrame } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { action } from "../ui/widgets.js";
import { forkButton, stepView } from "./step.js";

const WINDOW = 30;
const MOST = 3 * WINDOW;
const SLICE_MS = 10;

function ending({ status, error, out_of_budget, truncated }) {
  if (status === "failed") return h("p.ending.bad", icon("cross"), `Failed: ${error}`);
  if (status === "cancelled") return h("p.ending.idle", icon("cross"), "Cancelled");
  const but = out_of_budget ? ", out of budget" : truncated ? ", cut short at the model's token limit" : "";
  return h("p.ending.good", icon("check"), `Completed${but}`);
}

/** While `follows()`, the window keeps to the last steps. `start` is the first step shown otherwise. */
export function transcript(run, { start = 0, follows = () => false, ...stepOptions }) {
  let [first, size] = [start, WINDOW];
  let views = new Map();
  let followed = false;
  const steps = h(".steps");
  const end = h(".step-items.slot");
  const earlier = action(".more", "", () => {
    const anchor = steps.firstElementChild;
    move(Math.max(0, first - WINDOW), Math.min(MOST, size + Math.min(first, WINDOW)));
    anchor?.scrollIntoView({ block: "center" });
  });
  const later = action(".more", "", () => move(size < MOST ? first : first + WINDOW, Math.min(MOST, size + WINDOW)));
  const last = action(".more", "Go to the end", () => reveal(run.steps.length - 1));
  const onward = h(".actions.centre", { hidden: true }, later, last);
  earlier.hidden = true;

  function draw(sliceMs) {
    const began = performance.now();
    const kept = new Map();
    // From the end, which is what a follower sees.
    for (const step of run.steps.slice(first, first + size).reverse()) {
      if (!views.has(step) && performance.now() - began > sliceMs && follows()) {
        drawLater();
        continue;
      }
      kept.set(step, views.get(step) ?? stepView(run, step, stepOptions));
      kept.get(step).update();
    }
    views = kept;
    arrange(steps, [...views.values()].map((view) => view.element).reverse());
    const after = run.steps.length - first - size;
    earlier.hidden = first === 0;
    earlier.textContent = first > 1 ? `Show earlier (${plural(first - 1, "step")})` : "Show the start";
    onward.hidden = after <= 0;
    later.textContent = `Show later (${plural(after, "step")})`;
    end.hidden = after > 0;
    if (!run.ending || end.firstChild) return;
    const { onFork } = stepOptions;
    const fork = onFork && forkButton(() => onFork(run.steps.length - 1));
    fill(end, h(".rule", h("b", "End"), h("span.took"), fork), ending(run.ending));
  }

  function update() {
    followed ||= follows();
    if (follows()) first = Math.max(first, run.steps.length - size);
    // A follower who looks back keeps their place, and new steps still join below.
    else if (followed) size = Math.min(MOST, Math.max(size, run.steps.length - first));
    draw(SLICE_MS);
  }
  const drawLater = perFrame(update);

  function move(...range) {
    [first, size] = range;
    followed = false;
    draw(Infinity);
  }

  function reveal(number) {
    if (!views.has(run.steps[number])) move(Math.max(0, Math.min(number - 2, run.steps.length - WINDOW)), WINDOW);
    const { element } = views.get(run.steps[number]);
    element.focus({ preventScroll: true });
    element.scrollIntoView({ block: "start" });
  }

  const element = h(".transcript", earlier, steps, onward, end);
  return { element, update, reveal, showsEnd: () => onward.hidden };
}
