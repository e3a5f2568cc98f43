// The subagents below a run, as a tree.
import { getList } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { keepFresh, RUN_CHANGES } from "../lib/feed.js";
import { dollars, shortId } from "../lib/format.js";
import { linkTo } from "../lib/route.js";
import { action, dot, hasEnded } from "../ui/widgets.js";
import { promptOf } from "./prompts.js";

const PAGE = 30;

export function family(id, signal) {
  let most = PAGE;
  const tree = h("ul.tree");
  const more = action(".more", "Show more", () => {
    most += PAGE;
    refresh();
  });
  const element = h("section.card.panel", { hidden: true }, h("header", h("h2", "Subagents")), tree, more);
  // Whole branches that have ended, which cannot change.
  const ended = new Map();

  async function below(parent, room) {
    const page = await getList("/v1/subagents", "subagents", room.left, { parent_id: parent });
    room.left -= page.items.length;
    room.cut ||= page.more;
    const branches = [];
    for (const child of page.items.reverse()) branches.push(ended.get(child.run_id) ?? (await branch(child, room)));
    return branches;
  }

  async function branch({ run_id, status, cost_usd }, room) {
    room.cut ||= room.left <= 0;
    const [prompt, children] = await Promise.all([promptOf(run_id), room.left > 0 ? below(run_id, room) : []]);
    const made = { run_id, status, cost_usd, prompt, children };
    if (hasEnded(status) && !room.cut && children.every((each) => ended.has(each.run_id))) ended.set(run_id, made);
    return made;
  }

  function node({ run_id, status, cost_usd, prompt, children }) {
    const label = [
      dot(status),
      h("span.clip", prompt || shortId(run_id)),
      cost_usd > 0 && h("span.figure", dollars(cost_usd)),
    ];
    return h("li", h("a", { href: linkTo(run_id) }, label), children.length > 0 && h("ul", children.map(node)));
  }

  const refresh = keepFresh(signal, RUN_CHANGES, async () => {
    const room = { left: most, cut: false };
    const branches = await below(id, room);
    element.hidden = !branches.length;
    more.hidden = !room.cut;
    sync(tree, branches, node);
  });
  return element;
}
