// The key, and what the server says that it may do.
const KEY = "harness.token";

export const session = Object.assign(new EventTarget(), { server: null, refused: false });

export const token = () => sessionStorage.getItem(KEY);

export function setToken(text) {
  // Other characters cannot go in a header, and are in no key.
  session.refused = !/^[!-~]+$/.test(text);
  if (session.refused) sessionStorage.removeItem(KEY);
  else sessionStorage.setItem(KEY, text);
}

export function signOut({ refused = false } = {}) {
  session.refused = refused;
  sessionStorage.removeItem(KEY);
  session.dispatchEvent(new Event("ended"));
}

/** Moves a `#token=…&to=…` out of the address and its history entry. Says whether there was one. */
export function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (!fields.has("token")) return false;
  const to = fields.get("to") ?? "";
  history.replaceState(null, "", `#${to.startsWith("/") ? to : "/runs"}`);
  setToken(fields.get("token"));
  return true;
}

export const isAdmin = () => session.server.scopes.includes("admin");
export const canWrite = () => isAdmin() || session.server.scopes.includes("runs:write");
export const isOperator = () => isAdmin() && session.server.tenant_id === "default";
