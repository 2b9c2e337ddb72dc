// Start the page, and poll the server for the visible view.

import { startNew, whileBusy } from "./actions.js";
import { get, post } from "./api.js";
import { byId, folderName, make, notice } from "./dom.js";
import * as conversations from "./list.js";
import * as usage from "./usage.js";

const VIEWS = { conversations: [conversations, 2500], usage: [usage, 20_000] }; // with ms between polls
const view = () => (location.hash === "#usage" ? "usage" : "conversations");

let wake = () => {};
let woken = false;
let headerReady = false;
let closed = false;

function pollNow() {
  woken = true;
  wake();
}

async function setUpHeader() {
  const about = await get("about");
  byId("scope").textContent = about.project ? folderName(about.project) : "";
  byId("project").hidden = Boolean(about.project);
  byId("close").hidden = !about.closes;
  whileBusy(byId("new"), () => startNew(about));
  whileBusy(byId("close"), close);
  headerReady = true;
}

async function poll() {
  while (!closed) {
    const [shown, pause] = VIEWS[view()];
    const started = Date.now();
    woken = false;
    const loaded = Promise.all([headerReady || setUpHeader(), shown.refresh()]);
    const failure = await loaded.then(() => "", (failure) => `This could not be read. ${failure.message}`);
    if (closed) return;
    notice(byId("failure"), failure);
    if (failure && !byId("rows").children.length) notice(byId("count"), "");
    // Each poll costs the server a job, so a slow machine and a hidden tab poll less often.
    const wait = document.hidden ? 60_000 : Math.min(Math.max(pause, 2 * (Date.now() - started)), 30_000);
    if (!woken) await new Promise((resolve) => setTimeout((wake = resolve), wait));
  }
}

function showView() {
  for (const section of document.querySelectorAll("[data-view]")) section.hidden = section.dataset.view !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
  pollNow();
}

async function close() {
  await post("close");
  closed = true;
  document.body.replaceChildren(make("p", {}, "The page is closed. Run “aibox sessions” to open it again."));
}

addEventListener("hashchange", showView);
addEventListener("acted", pollNow);
addEventListener("visibilitychange", () => document.hidden || pollNow());
showView();
poll();
