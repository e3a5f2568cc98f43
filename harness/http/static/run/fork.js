// Forking a run at a step.
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, path, withQuery } from "../lib/route.js";
import { ask, field } from "../ui/forms.js";
import { modelInput } from "../ui/models.js";

export function compareLink(source, fork, step) {
  return withQuery(path`#/compare/${source}/${fork}`, { step });
}

export function askToFork(id, step) {
  const fork = async ({ prompt, model }) => {
    const made = await post("/v1/runs/replay", {
      mode: "fork",
      rollout_path: id,
      fork_step: step,
      prompt,
      model: model.trim(),
    });
    go(compareLink(id, made.run_id, step));
  };
  ask(
    step ? `Fork after step ${step}` : "Fork from the start",
    "Fork",
    fork,
    h(
      "p.muted",
      "A new run starts from the exact history at this point, and this one stays as it is. ",
      "Files go back too only if the run had a worktree.",
    ),
    field(
      "Message",
      h("textarea", { name: "prompt", rows: 3, placeholder: "Try another way…" }),
      "With none, the model just goes on.",
    ),
    field("Model", modelInput("The same")),
  );
}
