// The first screen of someone with no key.
import { h } from "../lib/dom.js";
import { session, setToken } from "../lib/session.js";
import { field, form, input, submit } from "../ui/forms.js";
import { brand } from "../ui/shell.js";
import { copyable, setTitle } from "../ui/widgets.js";

export function signInPage(onToken) {
  const accept = ({ key }) => {
    setToken(key.trim());
    return onToken();
  };
  setTitle("Sign in");
  return h(
    "main.signin",
    h(".brand", brand()),
    h("h1", "Sign in"),
    h("p.muted", "This server runs LLM agents, and does not lose them. On its machine, this command signs you in:"),
    copyable("harness open"),
    form(
      ".stack",
      accept,
      field(
        "Or paste an API key",
        input("key", { type: "password", required: true, autofocus: true }),
        "The first start wrote one to ~/.harness/admin.key.",
      ),
      session.refused && h("p.problem", { role: "alert" }, "That key is unknown, revoked or expired."),
      submit("Sign in"),
    ),
  );
}
