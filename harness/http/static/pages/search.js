// Searching all that was said. While there is a query, its results stand in for a page's list.
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortId } from "../lib/format.js";
import { path, remember } from "../lib/route.js";
import { input } from "../ui/forms.js";
import { liveTable, rowLink } from "../ui/table.js";
import { empty } from "../ui/widgets.js";

const MOST_HITS = 100;
const TYPING_MS = 150;
const ESCAPES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&#34;": '"', "&#39;": "'", "&#x27;": "'" };

/** A snippet is escaped HTML with each hit in `<b>`. It is taken apart as text, never parsed. */
function marked(snippet) {
  return snippet.split(/<\/?b>/).map((part, index) => {
    const text = part.replace(/&[#\w]+;/g, (escape) => ESCAPES[escape] ?? escape);
    return index % 2 ? h("mark", text) : text;
  });
}

/** `replaced` are the elements to hide during a search. */
export function search({ query, signal }, ...replaced) {
  const label = "Search messages";
  const box = input("q", { type: "search", placeholder: label, "aria-label": label, value: query.get("q") });
  const results = liveTable({
    signal,
    label: "Search results",
    changes: /^(run\.completed|conversation\.erased)/,
    columns: [
      ["Said by", (hit) => hit.role, ".muted"],
      ["Match", (hit) => rowLink(path`#/conversations/${hit.conversation_id}`, marked(hit.snippet)), ".wide.wraps"],
      ["Conversation", (hit) => shortId(hit.conversation_id), ".mono.muted.extra"],
    ],
    async load(count) {
      const q = box.value.trim();
      const items = q ? (await get("/v1/conversations/search", { q, limit: count })).results : [];
      return { items, more: items.length === count && count < MOST_HITS };
    },
    none: () => empty("search", "No matches", "A message matches if it has every word."),
  });
  const swap = () => {
    results.element.hidden = !box.value.trim();
    for (const element of replaced) element.hidden = !results.element.hidden;
  };
  let typing;
  box.addEventListener("input", () => {
    swap();
    remember({ q: box.value.trim() });
    clearTimeout(typing);
    typing = setTimeout(results.refresh, TYPING_MS);
  });
  swap();
  return { box, results: results.element };
}
