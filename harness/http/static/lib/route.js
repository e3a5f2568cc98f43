// Addresses within the console: `#/section/id?query`.

/** A template tag that percent-encodes what is put in. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function withQuery(base, fields) {
  const given = Object.entries(fields).filter(([, value]) => value !== "" && value != null);
  return given.length ? `${base}?${new URLSearchParams(given)}` : base;
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function locate() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  const [section = "runs", ...ids] = place.split("/").filter(Boolean).map(decode);
  return { section, ids, query: new URLSearchParams(query) };
}

export function go(hash) {
  location.hash = hash;
}

/** Keeps a page's filters in the address, without showing the page anew. */
export function remember(fields) {
  const query = { ...Object.fromEntries(locate().query), ...fields };
  history.replaceState(null, "", withQuery(location.hash.split("?")[0] || "#/runs", query));
}

/** A parent, or the owner of a checkpoint, is either a run or a workflow's run. */
export const linkTo = (id) => (id.startsWith("run_") ? path`#/runs/${id}` : path`#/workflows/${id}`);
