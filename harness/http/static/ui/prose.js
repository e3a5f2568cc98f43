// Markdown that grows. It is cut into parts, so that a new token costs only the last of them.
import { fill, h, perFrame } from "../lib/dom.js";
import { markdown } from "./markdown.js";

const PART = { least: 3000, most: 8000 };
const SLICE_MS = 8;
const FENCE = /^ {0,3}(`{3,}(?!.*`)|~{3,})/;
const TABLE_HEAD = /^.*\|.*\n[ |:]*-[-|: ]*\n/m;

/** The head of the table in which a text ends, with which the next part must begin. */
const openTable = (text) => text.split(/\n\s*\n/).at(-1).match(TABLE_HEAD)?.[0] ?? "";

/** Where the first part ends, and the fence that is open there. Null while it may still grow. */
function firstCut(text, fence) {
  let at = 0;
  let blank = false;
  for (const line of text.slice(0, PART.most).split("\n").slice(0, -1)) {
    if (at >= PART.least && blank && !fence && /^\S/.test(line)) return { at, fence };
    const mark = line.match(FENCE)?.[1];
    if (mark && !fence) fence = mark;
    else if (mark?.startsWith(fence) && line.trim() === mark) fence = "";
    blank = !line.trim();
    at += line.length + 1;
  }
  if (text.length <= PART.most) return null;
  return { at: at || text.lastIndexOf(" ", PART.most) + 1 || PART.most, fence };
}

export function prose(initial = "") {
  const element = h(".prose");
  let text = "";
  let settled = 0;
  let fence = "";
  let table = "";
  let last = element.appendChild(h("div"));

  function draw() {
    const began = performance.now();
    do {
      const rest = text.slice(settled);
      const cut = firstCut(rest, fence);
      const part = (fence ? `${fence}\n` : table) + rest.slice(0, cut?.at);
      fill(last, markdown(part));
      if (!cut) return;
      last.className = "settled";
      last = element.appendChild(h("div"));
      settled += cut.at;
      [fence, table] = [cut.fence, openTable(part)];
    } while (performance.now() - began < SLICE_MS);
    drawLater();
  }
  const drawLater = perFrame(draw);

  function show(next) {
    if (next === text) return;
    if (!next.startsWith(text)) {
      [settled, fence, table] = [0, "", ""];
      fill(element, last);
    }
    text = next;
    draw();
  }
  show(initial);
  return { element, show };
}
