// Keys to this server, and its keys to model providers.
import { get, post, send } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { path } from "../lib/route.js";
import { isAdmin, isOperator, session, token } from "../lib/session.js";
import { ask, closer, dialog, field, input, select } from "../ui/forms.js";
import { liveTable } from "../ui/table.js";
import { action, copyable, empty, heading, pill, time } from "../ui/widgets.js";
import { hasKey, needsKey, providerKeyForm } from "./welcome.js";

const DAY = 86_400_000;
const SCOPES = [
  ["runs:read", "runs:read: look only"],
  ["runs:write", "runs:write: start and control runs"],
  ["admin", "admin: everything, as good as a shell"],
];
const LIFETIMES = [
  ["", "Never"],
  ["7", "In 7 days"],
  ["30", "In 30 days"],
  ["365", "In a year"],
];

function askForKey(refresh) {
  const create = async ({ name, scope, tenant_id, days }) => {
    const expires_at = days ? new Date(Date.now() + days * DAY).toISOString() : null;
    const key = await post("/v1/keys", { name, scopes: [scope], tenant_id, expires_at });
    refresh();
    dialog(
      "Your new key",
      h("p.muted", "Copy it now. The server keeps only its digest."),
      copyable(key.token),
      h(".actions.end", closer("Done")),
    );
  };
  ask(
    "New API key",
    "Create",
    create,
    field("Name", input("name", { required: true })),
    field("Scope", select("scope", SCOPES, "runs:write")),
    isOperator() &&
      field(
        "Tenant",
        input("tenant_id", { placeholder: session.server.tenant_id }),
        "Each tenant has its own runs and workspace.",
      ),
    field("Expires", select("days", LIFETIMES, "")),
  );
}

function apiKeys(signal) {
  if (!isAdmin()) return [h("h2", "API keys"), h("p.muted", "Managing keys needs a key with the admin scope.")];
  const isMine = (key) => token()?.includes(key.prefix);
  const revoke = (key) => () =>
    ask(
      `Revoke ${key.name}?`,
      "Revoke",
      () => send("DELETE", path`/v1/keys/${key.id}`).then(list.refresh),
      h(
        "p.muted",
        "Whatever uses this key stops working. This cannot be undone.",
        isMine(key) && " You are signed in with it.",
      ),
    );
  const list = liveTable({
    signal,
    label: "API keys",
    changes: /^key\./,
    columns: [
      ["Name", (key) => [key.name, h(".below", `${key.prefix}…`, isMine(key) && " · signed in with this")], ".wide"],
      ["Scopes", (key) => key.scopes.map((scope) => h("span.tag", scope))],
      ["Tenant", (key) => key.tenant_id, ".muted.extra"],
      ["Created", (key) => time(key.created_at), ".figure.extra"],
      ["Expires", (key) => time(key.expires_at), ".figure.extra"],
      ["", (key) => action(".small.danger", "Revoke", revoke(key))],
    ],
    load: async () => ({ items: (await get("/v1/keys")).keys }),
    none: () => empty("keys", "No API keys"),
  });
  return [
    h(
      ".section-title",
      h("h2", "API keys"),
      action(".primary", "New API key", () => askForKey(list.refresh)),
    ),
    list.element,
  ];
}

function providerKeys(signal) {
  const adding = h(".slot");
  const list = liveTable({
    signal,
    label: "Providers",
    changes: /^provider\.key_changed/,
    columns: [
      ["Provider", (each) => each.name, ".wide"],
      ["Variable", (each) => each.api_key_env, ".mono.muted.extra"],
      ["Models", (each) => each.model_count, ".figure.extra"],
      ["Key", (each) => pill(!each.configured ? "no key" : needsKey(each) ? "configured" : "needs none")],
    ],
    async load() {
      const { providers } = await get("/v1/providers");
      sync(adding, isOperator() && providers.length ? ["form"] : [], () =>
        h(".card.padded", providerKeyForm(providers, list.refresh)),
      );
      return { items: providers.toSorted((a, b) => hasKey(b) - hasKey(a)) };
    },
    none: () => empty("keys", "No providers"),
  });
  return [
    h("h2", "Provider keys"),
    !isOperator() && h("p.muted", "Only an admin of the default tenant can set these."),
    adding,
    list.element,
  ];
}

export const keysPage = ({ signal }) => [
  heading("Keys", "Who may use this server, and which models it can call."),
  apiKeys(signal),
  providerKeys(signal),
];
