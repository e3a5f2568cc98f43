// The raw events: a list to filter, and the whole of the one that is picked.
import { fill, h } from "../lib/dom.js";
import { plural, pretty } from "../lib/format.js";
import { input } from "../ui/forms.js";
import { virtualList } from "../ui/virtual.js";
import { verbatim } from "../ui/widgets.js";

function preview({ schema_version, conversation_id, ...fields }) {
  return JSON.stringify(fields).slice(1, -1).slice(0, 200);
}

export function rawEvents(run) {
  let matching = [];
  let seen = 0;
  let picked = null;
  const detail = h(".card.event-detail", h("p.muted", "Pick an event to see all of it."));
  const total = h("span.muted");
  const filter = input("type", { type: "search", placeholder: "Filter by type", "aria-label": "Filter by type" });

  function render(index) {
    const event = matching[index];
    const onclick = () => {
      picked = event;
      fill(detail, verbatim(pretty(event)));
      list.update();
    };
    return h(
      "button.event-row",
      { type: "button", "aria-pressed": String(event === picked), onclick },
      h("span.number", event.id.split(":").at(-1)),
      h("b", event.type),
      h("span.clip.muted", preview(event.payload)),
    );
  }

  const list = virtualList({
    label: "Events",
    rowHeight: 28,
    length: () => matching.length,
    version: (index) => `${matching[index].id} ${matching[index] === picked}`,
    render,
  });

  function update() {
    const wanted = filter.value.trim();
    for (; seen < run.events.length; seen += 1) {
      if (run.events[seen].type.includes(wanted)) matching.push(run.events[seen]);
    }
    total.textContent = plural(matching.length, "event");
    list.update();
  }
  filter.addEventListener("input", () => {
    [matching, seen] = [[], 0];
    update();
  });
  return { element: h(".events.stack", h(".toolbar", filter, total), h(".card", list.element), detail), update };
}
