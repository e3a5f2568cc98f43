// Requests to the public API. The key goes in the Authorization header and nowhere else.
import { withQuery } from "./route.js";
import { session, signOut, token } from "./session.js";

const PAGE_MOST = 1000;

export class ApiError extends Error {
  /** The status is 0 if the server did not answer. A `passing` error is worth another try. */
  constructor(status, message) {
    super(message);
    this.status = status;
    this.passing = [0, 429, 500, 502, 503, 504].includes(status);
  }
}

export async function request(url, { headers, ...options } = {}) {
  const sent = token();
  const authorization = sent ? { authorization: `Bearer ${sent}` } : {};
  const response = await fetch(url, { ...options, cache: "no-store", headers: { ...headers, ...authorization } }).catch(
    unreachable,
  );
  if (response.ok) return response;
  const { error, required } = await response.json().catch(() => ({}));
  if (response.status === 401 && sent === token()) signOut({ refused: Boolean(sent) || session.refused });
  const message = required ? `This needs a key with the ${required} scope.` : error?.message;
  throw new ApiError(response.status, message ?? `The server answered ${response.status}.`);
}

function unreachable() {
  throw new ApiError(0, "The server does not answer.");
}

export async function send(method, url, body) {
  const content = body ? { body: JSON.stringify(body), headers: { "content-type": "application/json" } } : {};
  const response = await request(url, { method, ...content });
  const text = await response.text().catch(unreachable);
  return text ? JSON.parse(text) : null;
}

export const get = (url, query = {}) => send("GET", withQuery(url, query));
export const post = (url, body) => send("POST", url, body);

/** For `catch`: gives this value in place of the answer of a route that is switched off. */
export const ifOff = (value) => (error) => (error.status === 501 ? value : Promise.reject(error));

/** The first `count` items of a list that has a cursor, and whether more follow. */
export async function getList(url, name, count, query = {}) {
  const items = [];
  let cursor = "";
  do {
    const page = await get(url, { ...query, cursor, limit: Math.min(PAGE_MOST, count - items.length) });
    items.push(...(page[name] ?? []));
    cursor = page.next_cursor;
  } while (cursor && items.length < count);
  return { items, more: Boolean(cursor) };
}
