// The prompts of runs that a list names only by id. A prompt never changes, so each is asked for once.
import { get } from "../lib/api.js";
import { firstLine } from "../lib/format.js";
import { path } from "../lib/route.js";
import { session } from "../lib/session.js";

const known = new Map();
session.addEventListener("ended", () => known.clear());

export function promptOf(id) {
  if (!known.has(id)) {
    const forget = () => {
      known.delete(id);
      return "";
    };
    known.set(
      id,
      get(path`/v1/runs/${id}`).then((run) => firstLine(run.prompt), forget),
    );
  }
  return known.get(id);
}
