// When each step ran, how that time went to the model and to tools, and what it cost.
import { h } from "../lib/dom.js";
import { dollars, duration } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { virtualList } from "../ui/virtual.js";

// Steps share a time axis in groups, as on one axis for thousands every bar would be a hairline.
const GROUP = 25;

function summary(step) {
  const groups = [...Map.groupBy(step.tools, (name) => name)];
  const tools = groups.map(([name, calls]) => (calls.length > 1 ? `${name} ×${calls.length}` : name));
  return tools.join(", ") || (step.replied ? "answer" : "model");
}

export function timeline(run, { onPick, follows }) {
  const endOf = (step) => step.end ?? Math.max(step.start, Date.now());

  function axis(index) {
    const first = index - (index % GROUP) + 1;
    return [run.steps[first].start, endOf(run.steps[Math.min(first + GROUP, run.steps.length) - 1])];
  }

  function render(index) {
    const step = run.steps[index + 1];
    const [from, to] = axis(index);
    const share = (ms) => `${(100 * ms) / Math.max(1, to - from)}%`;
    const bar = (kind, start, end) =>
      h(`span.bar.${kind}`, { style: { left: share(start - from), width: share(end - start) } });
    const replied = step.replied ?? endOf(step);
    return h(
      "button.timeline-row",
      { type: "button", onclick: () => onPick(step.number) },
      h("span.number", String(step.number)),
      h("span.what", h("span.clip", summary(step)), step.restarted && icon("bolt")),
      h("span.figure", duration(endOf(step) - step.start)),
      h("span.figure", run.priced && step.tokens > 0 && dollars(step.cost)),
      h("span.track", bar("model", step.start, replied), step.tools.length > 0 && bar("tools", replied, endOf(step))),
    );
  }

  const list = virtualList({
    label: "Timeline",
    rowHeight: 40,
    length: () => Math.max(0, run.steps.length - 1),
    version: (index) => `${run.steps[index + 1].version} ${axis(index)}`,
    render,
    follows,
  });
  const legend = h("span.legend", h("span.key.model", "model"), h("span.key.tools", "tools"));
  return {
    element: h("section.card.panel.timeline", h("header", h("h2", "Timeline"), legend), list.element),
    update: list.update,
  };
}
