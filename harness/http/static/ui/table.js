// A table that keeps itself up to date.
import { h, sync } from "../lib/dom.js";
import { keepFresh } from "../lib/feed.js";
import { action, problemSlot } from "./widgets.js";

const PAGE = 50;

/** A column is `[title, cell, classes]`. `.wide` takes the spare room, and `.extra` is left out on a phone. */
export function table(label, columns) {
  const body = h("tbody");
  const head = h(
    "tr",
    columns.map(([title, , classes = ""]) => h(`th${classes}`, { scope: "col" }, title)),
  );
  const row = (item) =>
    h(
      "tr",
      columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(item))),
    );
  const element = h(".card.table", { hidden: true }, h("table", { "aria-label": label }, h("thead", head), body));
  const show = (items) => {
    element.hidden = !items.length;
    sync(body, items, row);
  };
  return { element, show };
}

/** `load(count)` gives `{items, more}`, and `none()` what stands in for an empty table. */
export function liveTable({ signal, label, changes, columns, load, none }) {
  let count = PAGE;
  const rows = table(label, columns);
  const [failure, onError] = problemSlot();
  const nothing = h(".slot");
  const older = action(".more", "Show more", () => {
    count += PAGE;
    refresh();
  });
  older.hidden = true;
  const update = async () => {
    const { items, more } = await load(count);
    rows.show(items);
    older.hidden = !more;
    sync(
      nothing,
      items.length ? [] : [none()],
      (node) => node,
      (node) => node.textContent,
    );
  };
  const refresh = keepFresh(signal, changes, update, onError);
  return { element: h(".stack", failure, rows.element, nothing, older), refresh };
}

/** The link that a click anywhere on its row follows. */
export const rowLink = (href, text, below) => [h("a.row-link", { href }, text), below && h(".below", below)];
