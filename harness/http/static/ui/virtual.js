// A list of any length, of which only the rows in view exist.
import { arrange, h, perFrame } from "../lib/dom.js";

const SPARE_ROWS = 8;

/** `render(index)` gives a button. It is made again when `version(index)` changes. */
export function virtualList({ label, rowHeight, length, render, version = () => 0, follows = () => false }) {
  const rows = h(".virtual-rows");
  const element = h(".virtual", { role: "group", "aria-label": label }, rows);
  let made = new Map();

  function row(index) {
    const stamp = version(index);
    if (made.get(index)?.stamp === stamp) return made.get(index);
    const node = render(index);
    const focused = made.get(index)?.node === document.activeElement;
    Object.assign(node.style, { top: `${index * rowHeight}px`, height: `${rowHeight}px` });
    node.dataset.index = index;
    return { node, stamp, focused };
  }

  function draw() {
    const atEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 2;
    rows.style.height = `${length() * rowHeight}px`;
    if (atEnd && follows()) element.scrollTop = element.scrollHeight;
    const first = Math.max(0, Math.floor(element.scrollTop / rowHeight) - SPARE_ROWS);
    const end = Math.min(length(), Math.ceil((element.scrollTop + element.clientHeight) / rowHeight) + SPARE_ROWS);
    const indexes = Array.from({ length: Math.max(0, end - first) }, (_, offset) => first + offset);
    made = new Map(indexes.map((index) => [index, row(index)]));
    arrange(
      rows,
      [...made.values()].map(({ node }) => node),
    );
    for (const each of made.values()) {
      if (each.focused) each.node.focus({ preventScroll: true });
      each.focused = false;
    }
  }

  element.addEventListener("keydown", (event) => {
    const at = Number(event.target.dataset.index ?? 0);
    const to = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: length() - 1 }[event.key];
    if (!(to >= 0 && to < length())) return;
    event.preventDefault();
    if (!made.has(to)) element.scrollTop = to * rowHeight;
    draw();
    made.get(to)?.node.focus();
  });
  const update = perFrame(draw);
  element.addEventListener("scroll", update);
  new ResizeObserver(update).observe(element);
  return { element, update };
}
