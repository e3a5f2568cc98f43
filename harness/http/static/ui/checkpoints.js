// Whatever waits for a person, each with the form that answers it.
import { getList, post } from "../lib/api.js";
import { h, sync } from "../lib/dom.js";
import { CHECKPOINT_CHANGES, keepFresh } from "../lib/feed.js";
import { firstLine, isTime, parseJson, pretty, shortId } from "../lib/format.js";
import { linkTo, path } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { callRequest } from "../run/call.js";
import { promptOf } from "../run/prompts.js";
import { field, form, jsonObject, submit } from "./forms.js";
import { action, problemSlot, time, verbatim } from "./widgets.js";

const SHOWN = 100;

function approval(checkpoint, resume) {
  const buttons = h(
    ".actions",
    action(".primary", "Approve", () => resume({ approved: true })),
    action("", "Deny", () => resume({ approved: false })),
  );
  return [["Allow ", h("code", checkpoint.tool), "?"], callRequest(checkpoint.tool, checkpoint.args), buttons];
}

function questions(checkpoint, resume) {
  const asked = parseJson(checkpoint.questions, []);
  const sets = asked.map(({ question, options, multiSelect }, index) => {
    const kind = multiSelect ? { type: "checkbox" } : { type: "radio", required: true };
    const choices = options.map(({ label, description }) =>
      h(
        "label.choice",
        h("input", { ...kind, name: `q${index}`, value: label }),
        h("span", label, h("small", description)),
      ),
    );
    return h("fieldset", h("legend", question), choices);
  });
  const answer = (_, data) => resume(Object.fromEntries(asked.map(({ id }, index) => [id, data.getAll(`q${index}`)])));
  return ["A question", null, form(".stack", answer, sets, h(".actions", submit("Answer")))];
}

function payloadForm(label, resume) {
  const text = field(label, h("textarea.mono", { name: "payload", rows: 3, placeholder: "{}" }));
  return form(".stack", ({ payload }) => resume(jsonObject(payload)), text, h(".actions", submit("Send")));
}

function toolResult(checkpoint, resume) {
  const title = ["A result for ", h("code", checkpoint.tool)];
  return [title, callRequest(checkpoint.tool, checkpoint.args), payloadForm("Result, as JSON", resume)];
}

function gate({ call_id, suspend_payload, resume_schema }, resume) {
  const shown = (name, json) => json && [h("small.muted", name), verbatim(pretty(parseJson(json, json)))];
  const about = [shown("It says", suspend_payload), shown("The answer's schema", resume_schema)];
  return [["The checkpoint ", h("code", call_id)], about, payloadForm("Answer, as JSON", resume)];
}

const KINDS = { approval, user_input: questions, tool_result: toolResult, external_resume: gate };

function source(id) {
  const link = h("a.clip", { href: linkTo(id) }, shortId(id));
  if (id.startsWith("run_")) promptOf(id).then((prompt) => prompt && link.replaceChildren(firstLine(prompt, 80)));
  return link;
}

function card(checkpoint, here, refresh) {
  const resume = (payload) => post(path`/v1/checkpoints/${checkpoint.id}/resume`, { payload }).finally(refresh);
  const [title, about, controls] = (KINDS[checkpoint.kind] ?? gate)(checkpoint, resume);
  const { run_id, created_at, deadline_at } = checkpoint;
  return h(
    "article.card.checkpoint",
    { tabindex: -1 },
    h(
      "header",
      h("h2", title),
      run_id !== here && source(run_id),
      h("small.muted", "asked ", time(created_at), isTime(deadline_at) && [" · expires ", time(deadline_at)]),
    ),
    about,
    h("fieldset", { disabled: !canWrite() }, controls),
    !canWrite() && h("small.muted", "Answering needs a key with the runs:write scope."),
  );
}

/** Those of a run or workflow and all below it, or with no `runId` all of the tenant's. */
export function pendingCheckpoints(signal, { runId, onCount = () => {} }) {
  const list = h(".stack.slot");
  const [failure, onError] = problemSlot();
  const load = async () => {
    const query = { status: "pending", run_id: runId };
    const { items, more } = await getList("/v1/checkpoints", "checkpoints", SHOWN, query);
    sync(
      list,
      items,
      (each) => card(each, runId, refresh),
      ({ id }) => id,
    );
    onCount(items.length, more);
  };
  // The page of a run reports its own failures.
  const refresh = keepFresh(signal, CHECKPOINT_CHANGES, load, runId ? undefined : onError);
  return [failure, list];
}
