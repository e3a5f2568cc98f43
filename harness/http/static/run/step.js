// One step of a transcript: what it took, and what was said and done.
import { arrange, fill, h } from "../lib/dom.js";
import { count, dollars, duration } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { prose } from "../ui/prose.js";
import { verbatim } from "../ui/widgets.js";
import { callView } from "./call.js";

const still = (element) => ({ element, update() {} });

export const userMessage = (label, text) => h(".user", h(".label", label), verbatim(text));

const VIEWS = {
  call: callView,
  user: (item) => still(userMessage(item.label, item.text)),
  note: (item) => still(h("p.note", icon("info"), item.text)),
  restart: (item) => still(h(".restart", icon("bolt"), h("p", h("b", item.title), " ", item.text))),
  text(item) {
    const { element, show } = prose();
    return { element, update: () => show(item.text) };
  },
  thinking(item) {
    const text = prose();
    const update = () => element.open && text.show(item.text);
    const element = h(
      "details.thinking",
      { ontoggle: update },
      h("summary", icon("chevron"), "Thinking"),
      text.element,
    );
    return { element, update };
  },
  draft(item) {
    const element = h("p.note");
    const update = () =>
      fill(element, icon("pencil"), `Writing a call to ${item.tool}: ${count(item.text.length)} characters`);
    return { element, update };
  },
};

export function forkButton(onclick) {
  return h("button.quiet.small", { type: "button", onclick }, icon("fork"), "Fork from here");
}

/** `onFork` gets the number of the last step that the fork keeps. */
export function stepView(run, step, { onFork, numberFrom = 0 }) {
  const name = step.number ? `Step ${step.number + numberFrom}` : "Start";
  const items = h(".step-items");
  const took = h("span.took");
  const fork = onFork && forkButton(() => onFork(step.number - 1));
  const header = step.number > 0 && h("header.rule", h("b", name), took, fork);
  const element = h("section.step", { tabindex: -1, "aria-label": name }, header, items);
  const views = new Map();
  let drawn = -1;

  function itemElement(item) {
    if (!views.has(item)) views.set(item, VIEWS[item.kind](item));
    const view = views.get(item);
    if (view.drawn !== item.version) view.update();
    view.drawn = item.version;
    return view.element;
  }

  function update() {
    if (drawn === step.version) return;
    drawn = step.version;
    arrange(items, step.items.map(itemElement));
    if (!step.number) return;
    const figures = [
      step.end ? duration(step.end - step.start) : h("span.state.running", "in progress"),
      step.tokens > 0 && `${count(step.tokens)} tokens`,
      step.tokens > 0 && run.priced && dollars(step.cost),
    ];
    fill(
      took,
      figures.filter(Boolean).map((each) => h("span", each)),
    );
  }
  return { element, update };
}
