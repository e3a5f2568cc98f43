// A run's model, kept up to date by its stream.
import { perFrame } from "../lib/dom.js";
import { path } from "../lib/route.js";
import { follow } from "../lib/stream.js";
import { emptyRun, fold } from "./model.js";

/** `onChange` is called at most once a frame. */
export function watchRun(id, signal, onChange, onError) {
  const run = emptyRun();
  const changed = perFrame(() => signal.aborted || onChange());
  follow(path`/v1/runs/${id}/events`, {
    signal,
    lastId: () => run.events.at(-1)?.id,
    isOver: () => Boolean(run.ending),
    onFrame({ data }) {
      fold(run, data);
      changed();
    },
  }).catch(onError);
  return run;
}
