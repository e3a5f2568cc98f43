// Line icons on a 24-unit grid.
const SVG = "http://www.w3.org/2000/svg";
const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  runs: "M3 12h4l3-8 4 16 3-8h4",
  conversations: "M4 5h16v11H10l-4 4v-4H4z",
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5",
  workflows: "M3 4h7v6H3zM14 14h7v6h-7zM6.5 10v7H14",
  cron: `${ring(12, 12, 9)}M12 7v5l3 2`,
  workers: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  cost: "M5 20v-8M12 20V4M19 20V9",
  keys: `${ring(8, 15, 4)}M11 12l9-9M16 7l3 3`,
  search: `${ring(11, 11, 7)}M16 16l5 5`,
  fork: `${ring(6, 5, 2)}${ring(6, 19, 2)}${ring(18, 7, 2)}M6 7v10M18 9c0 5-12 3-12 8`,
  bolt: "M13 2L4 14h7l-1 8 9-12h-7z",
  check: "M5 13l4 4L19 7",
  cross: "M6 6l12 12M18 6L6 18",
  chevron: "M9 6l6 6-6 6",
  terminal: "M4 7l5 5-5 5M12 18h8",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  pencil: "M4 20l1-5L16 4l4 4L9 19zM14 6l4 4",
  tool: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM12 12l8-4.5M12 12L4 7.5M12 12v9",
  agent: `${ring(12, 8, 4)}M4 21c1-8 15-8 16 0`,
  info: `${ring(12, 12, 9)}M12 11v5M12 8h.01`,
  theme: `${ring(12, 12, 9)}M12 3v18M12 8l7-1M12 13l9-1M12 18l7-1`,
  keyboard: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14h8",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M9 12h10",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
