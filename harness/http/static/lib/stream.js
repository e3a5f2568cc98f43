// Server-sent events over fetch, as EventSource cannot send a header.
import { request } from "./api.js";

const RETRY_MS = { first: 250, most: 3000 };
// A connection that has died without a word shows only by its missing pings.
const SILENCE_MS = 60_000;
const SLICE_MS = 8;

export function pause(ms, signal) {
  return new Promise((resolve) => {
    const done = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, ms);
    signal?.addEventListener("abort", done);
  });
}

function visibilityChange(signal) {
  return new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true, signal }));
}

function parse(text) {
  const frame = {};
  for (const line of text.split("\n")) {
    const colon = line.indexOf(": ");
    if (colon > 0) frame[line.slice(0, colon)] = line.slice(colon + 2);
  }
  return frame.data ? { id: frame.id, type: frame.event, data: JSON.parse(frame.data) } : null;
}

async function read(response, connection, onFrame) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let rested = performance.now();
  for (;;) {
    const watchdog = setTimeout(() => connection.abort(), SILENCE_MS);
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    clearTimeout(watchdog);
    if (done) return;
    const texts = (rest + value).split("\n\n");
    rest = texts.pop();
    for (const text of texts) {
      if (connection.signal.aborted) return;
      const frame = parse(text);
      if (frame) onFrame(frame);
      // A stored run arrives faster than it is read, which would leave no time to paint.
      if (performance.now() - rested > SLICE_MS) {
        await pause(0);
        rested = performance.now();
      }
    }
  }
}

/**
 * Follows a stream across restarts, until it closes with `isOver()`. Rejects if the server refuses it.
 * A hidden tab lets go of it, as all tabs share six connections.
 */
export async function follow(url, { signal, onFrame, lastId = () => "", isOver = () => false, onLink = () => {} }) {
  let wait = RETRY_MS.first;
  while (!signal.aborted) {
    if (document.hidden) {
      await visibilityChange(signal);
      continue;
    }
    const connection = new AbortController();
    const drop = () => connection.abort();
    signal.addEventListener("abort", drop, { signal: connection.signal });
    visibilityChange(connection.signal).then(drop);
    try {
      const headers = lastId() ? { "last-event-id": lastId() } : {};
      const response = await request(url, { headers, signal: connection.signal });
      onLink(true);
      wait = RETRY_MS.first;
      await read(response, connection, onFrame);
      if (isOver()) return;
    } catch (error) {
      if (!error.passing) throw error;
      if (!connection.signal.aborted) onLink(false);
    } finally {
      drop();
    }
    await pause(wait, signal);
    wait = Math.min(wait * 2, RETRY_MS.most);
  }
}
