// Forms, and the dialogs that hold them.
import { fill, h } from "../lib/dom.js";
import { isObject, parseJson } from "../lib/format.js";

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const input = (name, attributes) => h("input", { name, autocomplete: "off", ...attributes });

export function select(name, choices, chosen, attributes) {
  const options = choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { name, ...attributes }, options);
}

export const submit = (label) => h("button.primary", { type: "submit" }, label);

export function jsonObject(text) {
  const value = parseJson(text.trim() || "{}");
  if (!isObject(value)) throw new Error('Write a JSON object, such as {"name": "value"}.');
  return value;
}

/** `onSubmit` gets the values by name and the FormData. What it throws is shown in the form. */
export function form(selector, onSubmit, ...children) {
  const failure = h(".slot");
  const element = h(`form${selector}`, children, failure);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(failure);
    try {
      const data = new FormData(element);
      await onSubmit(Object.fromEntries(data), data);
    } catch (error) {
      fill(failure, h("p.problem", { role: "alert" }, error.message));
    }
    element.ariaBusy = null;
  });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    element.requestSubmit();
  });
  return element;
}

export function dialog(title, ...children) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, h("h2", title), children);
  document.body.append(element);
  element.showModal();
  return element;
}

export function closer(label) {
  return h("button", { type: "button", onclick: ({ target }) => target.closest("dialog").close() }, label);
}

/** A form in a dialog, which closes once `onSubmit` has succeeded. */
export function ask(title, verb, onSubmit, ...children) {
  const accept = async (...values) => {
    await onSubmit(...values);
    element.close();
  };
  const element = dialog(title, form(".stack", accept, children, h(".actions.end", closer("Close"), submit(verb))));
}
