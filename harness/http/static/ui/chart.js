// Stacked bars over time. The bar under the pointer, or picked with the arrow keys, is read out above them.
import { fill, h } from "../lib/dom.js";

const LINES = 4;
const LABELS = 6;

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].map((each) => each * power).find((each) => each >= least);
}

export const swatch = (index, name) => h(`span.key.series-${index}`, name);

/** A bar is `{label, values}`, with a value for each of `series`. `least` is the smallest step of the axis. */
export function stackedBars({ label, series, bars, format, formatTick = format, least }) {
  const totalOf = (bar) => bar.values.reduce((sum, value) => sum + value, 0);
  const highest = Math.max(...bars.map(totalOf));
  const step = roundStep(Math.max(least, highest / LINES));
  const lines = Math.max(1, Math.ceil(highest / step));
  const height = (value) => `${(100 * value) / (step * lines)}%`;
  const readout = h(".readout", { "aria-live": "polite" });
  let picked = 0;

  function pick(index) {
    columns[picked].classList.remove("picked");
    picked = Math.max(0, Math.min(bars.length - 1, index));
    columns[picked].classList.add("picked");
    const { label: when, values } = bars[picked];
    const parts = values.map((value, at) => value > 0 && swatch(at, `${series[at]} ${format(value)}`));
    fill(readout, h("b", `${when}: ${format(totalOf(bars[picked]))}`), parts);
  }

  const gap = Math.ceil(bars.length / LABELS);
  const columns = bars.map((bar, index) =>
    h(
      ".column",
      { onpointerenter: () => pick(index) },
      bar.values.map((value, at) => value > 0 && h(`.piece.series-${at}`, { style: { height: height(value) } })),
      (bars.length - 1 - index) % gap === 0 && h("span.tick", bar.label),
    ),
  );
  const grid = Array.from({ length: lines + 1 }, (_, line) =>
    h(".gridline", { style: { bottom: height(line * step) } }, h("span", formatTick(line * step))),
  );
  const onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by) pick(picked + by);
  };
  pick(bars.findLastIndex((bar) => totalOf(bar) > 0));
  return h(".chart", readout, h(".plot", { tabindex: 0, role: "img", "aria-label": label, onkeydown }, grid, columns));
}
