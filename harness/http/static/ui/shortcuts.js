// Keys that work on every page.
import { h } from "../lib/dom.js";
import { go } from "../lib/route.js";
import { closer, dialog } from "./forms.js";

const ARRIVAL_MS = 2000;

/** Each has its name in an address, its label and the key that follows `g`. */
export const SECTIONS = [
  ["runs", "Runs", "r"],
  ["conversations", "Conversations", "c"],
  ["inbox", "Inbox", "i"],
  ["workflows", "Workflows", "w"],
  ["cron", "Cron", "s"],
  ["workers", "Workers", "m"],
  ["cost", "Cost", "u"],
  ["keys", "Keys", "k"],
];

export function showShortcuts() {
  const rows = [
    [["n"], "Write a prompt"],
    [["Ctrl", "Enter"], "Send it"],
    [["/"], "Search or filter"],
    [["j"], "Next row or step"],
    [["k"], "Previous row or step"],
    [["Esc"], "Leave a field or dialog"],
    ...SECTIONS.map(([, label, key]) => [["g", key], label]),
  ];
  const list = rows.map(([keys, what]) =>
    h(
      "div",
      h(
        "dt",
        keys.map((key) => h("kbd", key)),
      ),
      h("dd", what),
    ),
  );
  dialog("Keyboard shortcuts", h("dl.shortcuts", list), h(".actions.end", closer("Close")));
}

const visible = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.offsetParent);

function move(by) {
  const stops = visible("main .row-link, main .step, main .checkpoint");
  const at = stops.findIndex((stop) => stop.contains(document.activeElement));
  stops[at < 0 ? 0 : at + by]?.focus();
}

/** A page that has no such field gives way to the list of runs, which has both. */
function focusOn(selector) {
  const [target] = visible(selector);
  if (target) return target.focus();
  go("#/runs");
  const arrival = new MutationObserver(() => {
    const [field] = visible(selector);
    field?.focus();
    if (field) arrival.disconnect();
  });
  arrival.observe(document.querySelector("main"), { childList: true, subtree: true });
  setTimeout(() => arrival.disconnect(), ARRIVAL_MS);
}

const KEYS = new Map([
  ["n", () => focusOn("main textarea[name=prompt]")],
  ["/", () => focusOn("main input[type=search]")],
  ["j", () => move(1)],
  ["k", () => move(-1)],
  ["?", showShortcuts],
]);

export function listenForShortcuts(signal) {
  let previous = "";
  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.matches("input, textarea, select")) {
      if (event.key === "Escape") document.querySelector("main").focus({ preventScroll: true });
      return;
    }
    const section = previous === "g" && SECTIONS.find(([, , key]) => key === event.key);
    const work = section ? () => go(`#/${section[0]}`) : KEYS.get(event.key);
    previous = event.key;
    if (!work) return;
    event.preventDefault();
    work();
  };
  addEventListener("keydown", onKey, { signal });
}
