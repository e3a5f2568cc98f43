// Markdown tokens as nodes. HTML stays text, an image becomes a link, and a link goes only to the web or to mail.
import { h } from "../lib/dom.js";
import { Lexer } from "../vendor/marked-18.4.5/marked.esm.js";

const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", mdash: "—", ndash: "–" };

function unescaped(text) {
  return text.replace(/&(?:#(\d{1,6})|#x([\da-f]{1,5})|(amp|lt|gt|quot|apos|nbsp|[mn]dash));/g, (_, ten, hex, name) =>
    name ? ENTITIES[name] : String.fromCodePoint(ten ? Number(ten) : parseInt(hex, 16)),
  );
}

function link(href, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return children;
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
}

const inside = (token) => token.tokens.map(node);
const cell = (tag) => (each) => h(tag, { style: { textAlign: each.align ?? "" } }, inside(each));

const NODES = {
  space: () => null,
  def: () => null,
  paragraph: (token) => h("p", inside(token)),
  // The page has the first two levels.
  heading: (token) => h(`h${Math.min(6, token.depth + 2)}`, inside(token)),
  blockquote: (token) => h("blockquote", inside(token)),
  code: (token) => h("pre", h("code", token.text)),
  hr: () => h("hr"),
  list: (token) => h(token.ordered ? "ol" : "ul", { start: token.ordered && token.start }, token.items.map(node)),
  list_item: (token) => h("li", inside(token)),
  checkbox: (token) => (token.checked ? "☑ " : "☐ "),
  table: ({ header, rows }) =>
    h(
      "table",
      h("thead", h("tr", header.map(cell("th")))),
      h(
        "tbody",
        rows.map((row) => h("tr", row.map(cell("td")))),
      ),
    ),
  html: (token) => (token.block ? h("p.plain", token.raw.trimEnd()) : token.raw),
  text: (token) => (token.tokens ? inside(token) : unescaped(token.raw)),
  escape: (token) => token.text,
  strong: (token) => h("strong", inside(token)),
  em: (token) => h("em", inside(token)),
  del: (token) => h("del", inside(token)),
  codespan: (token) => h("code", token.text),
  br: () => h("br"),
  link: (token) => link(unescaped(token.href), inside(token)),
  image: (token) => link(token.href, `[image: ${token.text || token.href}]`),
};

function node(token) {
  return Object.hasOwn(NODES, token.type) ? NODES[token.type](token) : token.raw;
}

export function markdown(text) {
  try {
    return Lexer.lex(text).map(node);
  } catch {
    // Nested deeper than the stack.
    return h("p.plain", text);
  }
}
