// The one stream that tells every list when to load again.
import { follow, pause } from "./stream.js";

const TYPES = [
  "run.started,provider.resolved,usage.delta,run.completed,run.failed,run.cancelled",
  "tool.approval_*,tool.result_required,run.waiting_for_user,run.resumed,inbox.decided,inbox.cancel_requested",
  "workflow.started,workflow.completed,workflow.failed,workflow.question,workflow.suspended,workflow.resumed",
  "conversation.erased,conversation.forked,key.*,provider.key_changed,cron.*,worker.*",
].join();
const LOAD_GAP_MS = 250;
const RETRY_MS = 3000;

export const RUN_CHANGES = /^(run|tool|usage|provider|conversation)\./;
export const CHECKPOINT_CHANGES = /^(tool|inbox|workflow|conversation)\.|^run\.(?!started)/;

/** Its events are `link`, with whether the server answers, and `change`, with an entry of the log. */
export const feed = new EventTarget();

const tell = (name, detail) => feed.dispatchEvent(new CustomEvent(name, { detail }));

export function startFeed(signal) {
  // It needs no Last-Event-ID: whoever listens loads again each time that it connects.
  follow(`/v1/events?after=now&types=${TYPES}`, {
    signal,
    onFrame: ({ data }) => tell("change", data),
    onLink: (up) => tell("link", up),
  }).catch(() => signal.aborted || tell("link", false));
}

/**
 * Calls `load` now, after each change whose type matches, and after a reconnection; never twice at once.
 * Gives a function that asks for another call.
 */
export function keepFresh(signal, changes, load, onError = () => {}) {
  let busy = false;
  let stale = false;
  let resting = new AbortController();
  async function refresh() {
    stale = true;
    if (busy) return;
    busy = true;
    while (stale && !signal.aborted) {
      stale = false;
      let gap = LOAD_GAP_MS;
      const began = performance.now();
      try {
        await load();
        // However busy the server, a list keeps it at work for a small part of the time.
        gap = Math.max(gap, Math.min(RETRY_MS, 4 * (performance.now() - began)));
        onError(null);
      } catch (error) {
        if (error.status === undefined) reportError(error);
        if (error.passing) [stale, gap] = [true, RETRY_MS];
        onError(error);
      }
      resting = new AbortController();
      await pause(gap, resting.signal);
    }
    busy = false;
  }
  function refreshNow() {
    resting.abort();
    refresh();
  }
  feed.addEventListener("change", ({ detail }) => changes.test(detail.type) && refresh(), { signal });
  feed.addEventListener("link", ({ detail }) => detail && refreshNow(), { signal });
  queueMicrotask(refresh);
  return refreshNow;
}
