// What a run is, what it has used, and where it came from.
import { post } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { count, dollars, duration, firstLine, plural, shortId } from "../lib/format.js";
import { linkTo, path } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { icon } from "../ui/icons.js";
import { action, facts, hasEnded, pill, time } from "../ui/widgets.js";
import { compareLink } from "./fork.js";

const runLink = (id) => id && h("a", { href: linkTo(id) }, shortId(id));

export function runHeader(run, { level = "h1", linked = false } = {}) {
  const [title, figures] = [h("div"), h("div")];

  function titleRow([id, prompt, status, restarts]) {
    const cancel = () => post(path`/v1/runs/${id}/cancel`);
    return h(
      ".run-title",
      h(level, linked ? h("a", { href: linkTo(id) }, prompt) : prompt),
      pill(status),
      restarts > 0 && h("span.pill.survived", icon("bolt"), `survived ${plural(restarts, "restart")}`),
      !hasEnded(status) && canWrite() && action(".danger", "Cancel run", cancel),
    );
  }

  /** `info` is the API's description of the run. */
  function show(info) {
    const status = run.ending?.status ?? info.status;
    const end = run.ending?.time ?? (hasEnded(status) ? Date.parse(info.updated_at) : Date.now());
    const { forked_from, fork_step, previous_run_id } = run.opening ?? {};
    const pairs = [
      ["Model", info.model],
      ["Started", time(info.created_at)],
      ["Time", duration(end - Date.parse(info.created_at))],
      ["Steps", Math.max(0, run.steps.length - 1).toLocaleString("en")],
      ["Tokens", count(run.tokens)],
      ["Cost", run.priced || !run.tokens ? dollars(run.cost) : "no price"],
      ["Worker", info.worker_id && h("a", { href: "#/workers" }, info.worker_id)],
      ["Branch", info.branch],
      ["Started by", runLink(info.parent_id)],
      ["Continues", runLink(previous_run_id)],
      [
        "Forked from",
        !linked &&
          forked_from && [
            runLink(forked_from),
            " · ",
            h("a", { href: compareLink(forked_from, info.id, fork_step) }, "compare"),
          ],
      ],
    ];
    sync(title, [[info.id, firstLine(info.prompt), status, run.restarts]], titleRow);
    sync(
      figures,
      [facts(pairs)],
      (node) => node,
      (node) => node.textContent,
    );
  }
  return { element: h("header.run-header", title, figures), show };
}
