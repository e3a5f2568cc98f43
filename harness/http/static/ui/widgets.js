// The small parts that pages share.
import { fill, h } from "../lib/dom.js";
import { isTime, relative } from "../lib/format.js";
import { icon } from "./icons.js";

const SHOWN_CHARACTERS = 20_000;
const NOTICE_MS = 6000;
const TONES = {
  good: ["completed", "succeeded", "active", "online", "configured"],
  busy: ["running", "starting"],
  bad: ["failed", "timeout"],
  wait: ["waiting_for_approval", "waiting_for_user", "waiting_for_checkpoint", "stale", "draining"],
};
const LABELS = {
  waiting_for_approval: "needs approval",
  waiting_for_user: "needs an answer",
  waiting_for_checkpoint: "needs an answer",
};

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "idle";
export const labelOf = (status) => LABELS[status] ?? status.replaceAll("_", " ");
export const pill = (status) => h(`span.pill.${toneOf(status)}`, labelOf(status));
export const dot = (status) => h(`span.dot.${toneOf(status)}`, { role: "img", "aria-label": labelOf(status) });
export const hasEnded = (status) => ["completed", "failed", "cancelled"].includes(status);

export function setTitle(text) {
  document.title = `${text} · harness`;
}

export function heading(title, about, ...actions) {
  setTitle(title);
  return h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), h(".actions", actions));
}

export const crumbs = (...parts) => h("nav.crumbs", { "aria-label": "Breadcrumb" }, parts);

/** The shell keeps its text up to date. */
export function time(text) {
  if (!isTime(text)) return h("span.muted", "never");
  return h("time", { datetime: text, title: new Date(text).toLocaleString() }, relative(text));
}

export const empty = (name, title, ...about) => h(".empty", icon(name), h("h2", title), h("p.muted", about));

export function problem(error) {
  if (error.status === 501) return empty("info", "Switched off", `On this server, ${error.message}.`);
  const text = error.status === 0 ? `${error.message} Trying again…` : error.message;
  return h("p.problem", { role: "alert" }, text);
}

/** A place for the error of a load, and the function that fills or clears it. */
export function problemSlot() {
  const slot = h(".slot");
  // The shell already says when the server is away.
  return [slot, (error) => fill(slot, error && error.status !== 0 && problem(error))];
}

export function notify(text) {
  const notice = h(".notice", text);
  document.getElementById("notices").append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

/** A button that does one thing at a time, and tells of a failure. */
export function action(selector, label, work) {
  const button = h(`button${selector}`, { type: "button" }, label);
  button.addEventListener("click", async (event) => {
    // By the second click of a double one, the next approval may have moved under the pointer.
    if (button.ariaDisabled || (event.detail > 1 && button.closest(".checkpoint"))) return;
    button.ariaDisabled = "true";
    try {
      await work();
    } catch (error) {
      notify(error.message);
    }
    button.ariaDisabled = null;
  });
  return button;
}

export function copyable(text) {
  const code = h("code", text);
  const copy = action(".small", "Copy", async () => {
    getSelection().selectAllChildren(code);
    // There is no clipboard over plain HTTP, but for a loopback address.
    await navigator.clipboard?.writeText(text);
    notify(navigator.clipboard ? "Copied." : "It is selected; copy it with the keyboard.");
  });
  return h(".copyable", code, copy);
}

/** Text as it is. Of a long one, the rest waits for a click. */
export function verbatim(text, selector = "") {
  const block = h(`pre.verbatim${selector}`, text.slice(0, SHOWN_CHARACTERS));
  if (text.length > SHOWN_CHARACTERS) {
    block.append(
      "\n",
      action(".small", "Show the rest", () => fill(block, text)),
    );
  }
  return block;
}

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** One of several, as a row of buttons. The choices are pairs of a value and its label. */
export function segments(label, choices, chosen, onChoice) {
  const buttons = choices.map(([value, text]) => {
    const onclick = ({ currentTarget }) => {
      for (const button of buttons) button.ariaPressed = String(button === currentTarget);
      onChoice(value);
    };
    return h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), "data-value": value, onclick },
      text,
    );
  });
  return h(".segments", { role: "group", "aria-label": label }, buttons);
}
