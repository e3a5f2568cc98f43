// Signs in, then shows the page that the address names.
import { get } from "./lib/api.js";
import { startFeed } from "./lib/feed.js";
import { locate } from "./lib/route.js";
import { session, takeTokenFromAddress } from "./lib/session.js";
import { pause } from "./lib/stream.js";
import { comparePage } from "./pages/compare.js";
import { conversationPage, conversationsPage } from "./pages/conversations.js";
import { costPage } from "./pages/cost.js";
import { cronJobPage, cronPage } from "./pages/cron.js";
import { inboxPage } from "./pages/inbox.js";
import { keysPage } from "./pages/keys.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/signin.js";
import { workersPage } from "./pages/workers.js";
import { workflowRunPage } from "./pages/workflow-run.js";
import { workflowsPage } from "./pages/workflows.js";
import { shell } from "./ui/shell.js";
import { listenForShortcuts } from "./ui/shortcuts.js";
import { applyTheme } from "./ui/theme.js";
import { empty, heading, problem } from "./ui/widgets.js";

// By section: the page without an id, and the page with one.
const PAGES = new Map([
  ["runs", [runsPage, runPage]],
  ["compare", [null, comparePage]],
  ["conversations", [conversationsPage, conversationPage]],
  ["inbox", [inboxPage]],
  ["workflows", [workflowsPage, workflowRunPage]],
  ["cron", [cronPage, cronJobPage]],
  ["workers", [workersPage]],
  ["cost", [costPage]],
  ["keys", [keysPage]],
]);

const app = document.getElementById("app");
let signedIn = new AbortController();
let visit = new AbortController();
let frame = null;

const missingPage = () => [heading("Not found"), empty("search", "The console has no such page")];

function show() {
  visit.abort();
  visit = new AbortController();
  const { section, ids, query } = locate();
  const page = PAGES.get(section)?.[ids.length ? 1 : 0] ?? missingPage;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  frame.show(section, page({ ids, query, signal: visit.signal }));
}

async function boot() {
  signedIn.abort();
  visit.abort();
  frame = null;
  const { signal } = (signedIn = new AbortController());
  while (!signal.aborted) {
    try {
      const server = await get("/v1/server");
      if (!signal.aborted) session.server = server;
      break;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return app.replaceChildren(signInPage(boot));
      app.replaceChildren(problem(error));
      await pause(1000, signal);
    }
  }
  if (signal.aborted) return;
  startFeed(signal);
  listenForShortcuts(signal);
  frame = shell(signal);
  app.replaceChildren(frame.element);
  show();
}

addEventListener("hashchange", () => (takeTokenFromAddress() ? boot() : frame && show()));
session.addEventListener("ended", () => frame && boot());
takeTokenFromAddress();
applyTheme();
boot();
