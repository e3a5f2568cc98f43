// The workflows that the server has, and their runs.
import { get, getList, ifOff, post } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { keepFresh } from "../lib/feed.js";
import { between, firstLine, pretty, shortId } from "../lib/format.js";
import { go, path } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { ask, field, jsonObject } from "../ui/forms.js";
import { liveTable, rowLink } from "../ui/table.js";
import { action, empty, hasEnded, heading, pill, problemSlot, time } from "../ui/widgets.js";

const KINDS = [
  { route: "script-workflows", list: "workflows", label: "script", body: "args" },
  { route: "workflows", list: "workflows", label: "YAML", body: "input" },
  { route: "networks", list: "networks", label: "network", body: "input" },
];
const BLANKS = { string: "", array: [], object: {}, integer: 0, number: 0, boolean: false };

/** Arguments to fill in, from a schema or from the placeholders of a definition. */
function blankArguments(workflow) {
  const schema = workflow.args_schema;
  if (!schema) {
    const named = JSON.stringify(workflow.steps ?? workflow.roles ?? "").matchAll(/\{\{\s*inputs\.(\w+)/g);
    return Object.fromEntries([...named].map(([, name]) => [name, ""]));
  }
  const { properties = {} } = schema.$defs?.[schema.$ref?.split("/").at(-1)] ?? schema;
  return Object.fromEntries(
    Object.entries(properties).map(([name, each]) => [name, each.default ?? BLANKS[each.type] ?? null]),
  );
}

function askToStart(workflow, kind) {
  const start = async ({ args }) => {
    const run = await post(path`/v1/${kind.route}/${workflow.name}/runs`, { [kind.body]: jsonObject(args) });
    go(path`#/workflows/${run.run_id}`);
  };
  const args = h("textarea.mono", { name: "args", rows: 6, spellcheck: "false" }, pretty(blankArguments(workflow)));
  ask(
    `Start ${workflow.name}`,
    "Start",
    start,
    workflow.description && h("p.muted", workflow.description),
    field("Arguments, as JSON", args),
  );
}

function card({ workflow, kind, problem, off }) {
  if (off) return h("p.muted", `On this server, ${off} is switched off by HARNESS_DISABLE.`);
  if (problem) return h("p.problem", pretty(problem));
  const stages = (workflow.phases ?? workflow.steps ?? workflow.roles ?? []).map(
    (each) => each.title ?? each.id ?? each,
  );
  return h(
    "article.card.padded.workflow",
    h(
      "header",
      h("h3.clip", workflow.name),
      h("span.tag", kind.label),
      canWrite() && action(".small", "Start", () => askToStart(workflow, kind)),
    ),
    h("p.muted", firstLine(workflow.description ?? "")),
    stages.length > 0 && h("small.muted", stages.join(" → ")),
  );
}

async function loadRuns(count) {
  const pages = await Promise.all(
    ["/v1/script-workflow-runs", "/v1/workflow-runs"].map((url) =>
      getList(url, "runs", count).catch(ifOff({ items: [] })),
    ),
  );
  const all = pages.flatMap((page) => page.items).sort((a, b) => Date.parse(b.created_at) - Date.parse(a.created_at));
  return { items: all.slice(0, count), more: all.length > count || pages.some((page) => page.more) };
}

export function workflowsPage({ signal }) {
  const cards = h(".cards");
  const [failure, onError] = problemSlot();
  const loadKind = async (kind) => {
    const listing = await get(`/v1/${kind.route}`).catch(ifOff(null));
    if (!listing) return [{ off: kind.route }];
    return [
      ...listing[kind.list].map((workflow) => ({ workflow, kind })),
      ...(listing.problems ?? []).map((problem) => ({ problem })),
    ];
  };
  const load = async () => {
    const all = (await Promise.all(KINDS.map(loadKind))).flat();
    sync(cards, [...all.filter((each) => each.workflow), ...all.filter((each) => !each.workflow)], card);
  };
  // They are read at the server's start, so only a reconnection can change them.
  keepFresh(signal, /^$/, load, onError);
  const runs = liveTable({
    signal,
    label: "Workflow runs",
    changes: /^(workflow|conversation)\./,
    columns: [
      ["Workflow", (run) => rowLink(path`#/workflows/${run.id}`, run.workflow_name, shortId(run.id)), ".wide"],
      ["Status", (run) => pill(run.status)],
      ["Time", (run) => hasEnded(run.status) && between(run.created_at, run.updated_at), ".figure.extra"],
      ["Started", (run) => time(run.created_at), ".figure.extra"],
    ],
    load: loadRuns,
    none: () =>
      empty(
        "workflows",
        "No workflow has run yet",
        "Start one above. To add yours, put its file in ",
        h("code", "~/.harness/workflows"),
        " and restart.",
      ),
  });
  return [
    heading("Workflows", "Pipelines of agents, as durable as one run."),
    failure,
    cards,
    h("h2", "Runs"),
    runs.element,
  ];
}
