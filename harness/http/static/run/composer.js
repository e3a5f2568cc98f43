// The box that steers a run at work, or continues the conversation of one that has ended.
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { path } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { form, submit } from "../ui/forms.js";
import { hasEnded, notify } from "../ui/widgets.js";
import { lastStep } from "./watch.js";

async function followUp(run, prompt) {
  if (!run.id) return post("/v1/runs", { conversation_id: run.conversation_id, prompt });
  if (run.status === "completed") return post(path`/v1/runs/${run.id}/continue`, { prompt });
  // Only a completed run can be continued. A plain new one would lose its rules and its workspace; a fork keeps them.
  return post("/v1/runs/replay", { mode: "fork", rollout_path: run.id, fork_step: await lastStep(run.id), prompt });
}

/** It is hidden until `show` gives it a run. `onContinued` gets the id of the new one. */
export function composer(onContinued) {
  let run = null;
  const text = h("textarea", { name: "prompt", rows: 1, required: true, "aria-label": "Message" });
  const button = submit("");
  const caution = h("small.muted", "It did not complete, so it goes on as a fork from its end.");
  const send = async ({ prompt }) => {
    if (hasEnded(run.status)) onContinued((await followUp(run, prompt)).run_id);
    else {
      await post(path`/v1/runs/${run.id}/steer`, { prompt });
      notify("Sent. The model reads it at its next step.");
    }
    text.value = "";
  };
  const element = form(".composer", send, h(".composer-box", text, button), caution);
  element.hidden = true;

  function show(next) {
    run = next;
    element.hidden = !run || !canWrite() || run.status === "waiting_for_approval";
    if (!run) return;
    const ended = hasEnded(run.status);
    button.textContent = ended ? "Continue" : "Steer";
    text.placeholder = ended ? "Continue the conversation…" : "Steer the run as it works…";
    caution.hidden = !ended || run.status === "completed";
  }
  return { element, show };
}
