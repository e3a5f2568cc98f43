// What a call to write, edit or apply_patch changes, from its arguments.
import { h } from "../lib/dom.js";
import { isObject } from "../lib/format.js";
import { diffArrays } from "../vendor/diff-10.0.1/diff/array.js";
import { action } from "./widgets.js";

const SHOWN_LINES = 120;
const MOST_EDITS = 400;

const isText = (value) => typeof value === "string";
const lines = (text) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []);

function compare(before, after) {
  if (!isText(before) || !isText(after)) return [];
  const [old, next] = [lines(before), lines(after)];
  const parts = diffArrays(old, next, { maxEditLength: MOST_EDITS }) ?? [
    { removed: true, value: old },
    { added: true, value: next },
  ];
  return parts.flatMap((part) => part.value.map((text) => [part.added ? "ins" : part.removed ? "del" : "same", text]));
}

function fromPatch(patch) {
  return lines(patch).map((line, index, all) => {
    const names = (at) => all[at]?.startsWith("--- ") && all[at + 1]?.startsWith("+++ ");
    if (names(index) || names(index - 1) || !/^([-+ ]|$)/.test(line)) return ["head", line];
    return [{ "+": "ins", "-": "del" }[line[0]] ?? "same", line.slice(1)];
  });
}

/** Rows of a kind and a text. None if the tool changes no file, or its arguments make no sense. */
export function changesOf(tool, args) {
  if (tool === "write") return compare("", args.content);
  if (tool === "edit") return compare(args.old_text, args.new_text);
  if (tool !== "apply_patch") return [];
  const patch = args.patch || args.diff || args.unified_diff;
  if (isText(patch)) return fromPatch(patch);
  if (!Array.isArray(args.edits) || !args.edits.length) return compare(args.find, args.replace);
  const edits = args.edits.filter(isObject);
  return edits.flatMap((edit, index) => [["head", `Edit ${index + 1}`], ...compare(edit.old_text, edit.new_text)]);
}

export function diffStat(rows) {
  const [added, removed] = ["ins", "del"].map((kind) => rows.filter((row) => row[0] === kind).length);
  return h("span.stat", added > 0 && h("span.added", `+${added}`), removed > 0 && h("span.removed", `−${removed}`));
}

export function diff(rows) {
  const element = h(".diff");
  const line = ([kind, text]) => h(kind === "ins" || kind === "del" ? kind : `.${kind}`, text);
  const showFrom = (start, end) => {
    element.append(...rows.slice(start, end).map(line));
    if (end >= rows.length) return;
    const more = action(".small", `Show more (${rows.length - end} lines left)`, () => {
      more.remove();
      showFrom(end, end + 10 * SHOWN_LINES);
    });
    element.append(more);
  };
  showFrom(0, SHOWN_LINES);
  return element;
}
