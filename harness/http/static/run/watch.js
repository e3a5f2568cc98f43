// A run's model, kept up to date by its stream.
import { perFrame } from "../lib/dom.js";
import { path } from "../lib/route.js";
import { follow } from "../lib/stream.js";
import { emptyRun, fold } from "./model.js";

function foldInto(run, id, signal, onEvent) {
  return follow(path`/v1/runs/${id}/events`, {
    signal,
    lastId: () => run.events.at(-1)?.id,
    isOver: () => Boolean(run.ending),
    onFrame({ data }) {
      fold(run, data);
      onEvent?.();
    },
  });
}

/** Of a run that has ended. Its summary would not count a step that was cut off. */
export async function lastStep(id) {
  const run = emptyRun();
  await foldInto(run, id, new AbortController().signal);
  return run.ending.step;
}

/** `onChange` is called at most once a frame. */
export function watchRun(id, signal, onChange, onError) {
  const run = emptyRun();
  const changed = perFrame(() => signal.aborted || onChange());
  foldInto(run, id, signal, changed).catch(onError);
  return run;
}
