// One run: its transcript, timeline and events, live.
import { get } from "../lib/api.js";
import { every, fill, h, sync } from "../lib/dom.js";
import { keepFresh, RUN_CHANGES } from "../lib/feed.js";
import { firstLine, shortId } from "../lib/format.js";
import { go, linkTo, path, remember } from "../lib/route.js";
import { canWrite } from "../lib/session.js";
import { composer } from "../run/composer.js";
import { rawEvents } from "../run/events.js";
import { family } from "../run/family.js";
import { follower } from "../run/follower.js";
import { askToFork } from "../run/fork.js";
import { runHeader } from "../run/header.js";
import { timeline } from "../run/timeline.js";
import { transcript } from "../run/transcript.js";
import { watchRun } from "../run/watch.js";
import { pendingCheckpoints } from "../ui/checkpoints.js";
import { crumbs, dot, hasEnded, problemSlot, segments, setTitle } from "../ui/widgets.js";

const VIEWS = [
  ["transcript", "Transcript"],
  ["timeline", "Timeline"],
  ["events", "Events"],
];

/** Tells the styles how much of the window the header covers. */
function measureHeader(element, signal) {
  const { style } = document.documentElement;
  const size = new ResizeObserver(() => style.setProperty("--header", `${element.offsetHeight}px`));
  size.observe(element);
  signal.addEventListener("abort", () => {
    size.disconnect();
    style.removeProperty("--header");
  });
}

export function runPage({ ids: [id], query, signal }) {
  let info = null;
  const [failure, onError] = problemSlot();
  const run = watchRun(id, signal, draw, onError);
  const follows = () => following.on;
  const header = runHeader(run);
  const steps = transcript(run, { follows, onFork: canWrite() && ((step) => askToFork(id, step)) });
  const bars = timeline(run, { follows, onPick });
  const events = rawEvents(run);
  const box = composer((next) => go(linkTo(next)));
  const todos = h("ul.todos");
  const plan = h("section.card.panel", { hidden: true }, h("header", h("h2", "To do")), todos);
  const conversation = h("a.aside-link");
  const onward = h(".slot");
  const story = h(".story", steps.element, pendingCheckpoints(signal, { runId: id }), onward, box.element);
  const following = follower(story, signal, () => !run.ending && steps.showsEnd());
  const view = VIEWS.find(([name]) => name === query.get("view"))?.[0] ?? "transcript";
  const tabs = segments("View", VIEWS, view, (name) => {
    body.dataset.view = name;
    remember({ view: name === "transcript" ? "" : name });
  });
  const body = h(
    ".run-body",
    { "data-view": view, hidden: true },
    tabs,
    story,
    events.element,
    h("aside", bars.element, family(id, signal), plan),
  );

  function onPick(step) {
    following.on = false;
    tabs.firstChild.click();
    steps.reveal(step);
  }

  function draw() {
    if (!info) return;
    header.show(info);
    for (const part of [steps, bars, events]) part.update();
    plan.hidden = !run.todos.length;
    sync(todos, run.todos, ({ text, status }) => h("li", dot(status === "in_progress" ? "running" : status), text));
  }

  async function load() {
    const fresh = await get(path`/v1/runs/${id}`);
    if (signal.aborted) return;
    if (!info) following.on = !hasEnded(fresh.status);
    info = fresh;
    body.hidden = false;
    setTitle(firstLine(info.prompt, 60));
    fill(conversation, "Conversation").href = path`#/conversations/${info.conversation_id}`;
    draw();
    const latest =
      hasEnded(info.status) && (await get("/v1/runs", { conversation_id: info.conversation_id, limit: 1 })).runs[0];
    const next = latest && latest.id !== id && latest.id;
    box.show(next ? null : info);
    sync(onward, next ? [next] : [], () =>
      h("p.muted", "The conversation went on. ", h("a", { href: linkTo(next) }, "Open its latest run")),
    );
  }

  setTitle("Run");
  header.element.classList.add("pinned");
  measureHeader(header.element, signal);
  keepFresh(signal, RUN_CHANGES, load, onError);
  every(1000, signal, () => run.ending || draw());
  return [
    crumbs(h("a", { href: "#/runs" }, "Runs"), h("span.mono", { title: id }, shortId(id)), conversation),
    failure,
    header.element,
    body,
  ];
}
