// A field for a model's name, which suggests those that the server has a key for.
import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { input } from "./forms.js";

let made = 0;

export function modelInput(placeholder) {
  const list = h("datalist", { id: `models-${(made += 1)}` });
  const control = input("model", { list: list.id, placeholder, "aria-label": "Model", spellcheck: "false" });
  const suggest = async () => {
    const [{ models }, { providers }] = await Promise.all([get("/v1/models"), get("/v1/providers")]);
    const usable = new Set(providers.filter((each) => each.configured).map((each) => each.name));
    fill(
      list,
      models.filter((each) => usable.has(each.provider)).map((each) => h("option", { value: each.id })),
    );
  };
  // Any name can be typed, so the field works without suggestions.
  control.addEventListener("focus", () => suggest().catch(() => {}), { once: true });
  return [control, list];
}
