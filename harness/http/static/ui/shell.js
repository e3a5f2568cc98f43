// What surrounds every page: the navigation, the inbox's count and the state of the connection.
import { getList } from "../lib/api.js";
import { every, fill, h } from "../lib/dom.js";
import { CHECKPOINT_CHANGES, feed, keepFresh } from "../lib/feed.js";
import { relative } from "../lib/format.js";
import { session, signOut } from "../lib/session.js";
import { icon } from "./icons.js";
import { SECTIONS, showShortcuts } from "./shortcuts.js";
import { switchTheme } from "./theme.js";

const COUNTED = 99;

export const brand = () => [h("img", { src: "/console/logo.svg", alt: "", width: 26, height: 26 }), "harness"];

function tool(name, label, onclick) {
  return h(`button.quiet.tool-${name}`, { type: "button", "aria-label": label, title: label, onclick }, icon(name));
}

function inboxCount(signal) {
  const badge = h("span.badge");
  keepFresh(signal, CHECKPOINT_CHANGES, async () => {
    const { items, more } = await getList("/v1/checkpoints", "checkpoints", COUNTED, { status: "pending" });
    fill(badge, items.length > 0 && `${items.length}${more ? "+" : ""}`);
  });
  return badge;
}

export function shell(signal) {
  const { version, tenant_id, auth_disabled } = session.server;
  const main = h("main", { tabindex: -1 });
  const links = SECTIONS.map(([name, label]) =>
    h("a", { href: `#/${name}` }, icon(name), label, name === "inbox" && inboxCount(signal)),
  );
  const offline = h(".offline", { role: "status" });
  feed.addEventListener(
    "link",
    ({ detail: up }) => fill(offline, !up && h("p", icon("bolt"), "The server is away. Reconnecting…")),
    { signal },
  );
  every(20_000, signal, () => {
    for (const each of main.querySelectorAll("time")) each.textContent = relative(each.dateTime);
  });
  const side = h(
    "header.side",
    h("a.brand", { href: "#/runs" }, brand()),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      ".side-foot",
      h("small.muted", `${tenant_id} · v${version}`),
      tool("keyboard", "Keyboard shortcuts", showShortcuts),
      tool("theme", "Switch between light and dark", switchTheme),
      !auth_disabled && tool("leave", "Sign out", () => signOut()),
    ),
  );
  const skip = h("button.skip", { type: "button", onclick: () => main.focus() }, "Skip to the page");

  function show(section, content) {
    const current = `#/${section === "compare" ? "runs" : section}`;
    for (const link of links) link.ariaCurrent = link.hash === current ? "page" : null;
    links.find((link) => link.ariaCurrent)?.scrollIntoView({ block: "nearest", inline: "center" });
    fill(main, content).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  return { element: h(".shell", skip, side, main, offline), show };
}
