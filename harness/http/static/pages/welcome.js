// What a new user sees: what this is, and how to get a first run.
import { send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { path } from "../lib/route.js";
import { canWrite, isOperator, session } from "../lib/session.js";
import { field, form, input, select, submit } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { action, copyable, notify } from "../ui/widgets.js";

const POINTS = [
  [
    "bolt",
    "Survives a crash",
    "Kill the server at any moment. Every run goes on at the next start, with no side effect repeated.",
  ],
  ["runs", "Shows every step", "Watch the model's words, each tool call, each diff and what it cost, as they happen."],
  [
    "fork",
    "Forks from any step",
    "Go back to a step, try another prompt or model, and see both branches side by side.",
  ],
];

// A local server, such as Ollama, counts as configured whether or not it is there.
export const needsKey = (provider) => Boolean(provider.api_key_env);
export const hasKey = (provider) => provider.configured && needsKey(provider);

export function points() {
  return h(
    "ul.points",
    POINTS.map(([name, title, text]) => h("li", icon(name), h("b", title), h("p.muted", text))),
  );
}

export function providerKeyForm(providers, onSaved) {
  const save = async ({ provider, key }) => {
    await send("PUT", path`/v1/providers/${provider}/key`, { key: key.trim() });
    element.reset();
    notify(`The key for ${provider} is saved.`);
    onSaved();
  };
  const names = providers.filter(needsKey).map(({ name }) => [name, name]);
  const element = form(
    ".inline-form",
    save,
    field("Provider", select("provider", names, session.server.default_provider)),
    field("Provider key", input("key", { type: "password", required: true })),
    submit("Save key"),
  );
  return element;
}

export function welcome(providers, onSaved, onLocal) {
  const variable = providers.find(({ name }) => name === session.server.default_provider)?.api_key_env;
  return h(
    "section.welcome",
    h("h2", "Agents that survive a crash"),
    h(
      "p.muted",
      "harness runs LLM agents with real tools, and records every step. ",
      "It has no key for a model yet, so start in one of two ways.",
    ),
    h(
      ".ways",
      h(
        ".card.padded.stack",
        h("h3", "See the demo"),
        h("p.muted", "It needs no key. It runs real tools, kills the server mid-run and shows the run finishing."),
        copyable("harness demo"),
      ),
      h(
        ".card.padded.stack",
        h("h3", "Add a provider key"),
        isOperator()
          ? [
              h(
                "p.muted",
                "It is kept on the server and works at once.",
                variable && [" Or start the server with ", h("code", variable), " set."],
              ),
              providerKeyForm(providers, onSaved),
            ]
          : h("p.muted", "Only an admin of the default tenant can add one. Ask whoever runs this server."),
      ),
    ),
    canWrite() && action(".quiet", "I have a local model, which needs no key", onLocal),
  );
}
