// Start the page, and keep the view that shows up to date.

import { startNew, whileBusy } from "./actions.js";
import { get, post } from "./api.js";
import { byId, folderName, make, notice } from "./dom.js";
import "./keys.js";
import * as conversations from "./list.js";
import * as usage from "./usage.js";

const VIEWS = { conversations: [conversations, 2500], usage: [usage, 20_000] }; // with ms between looks
const view = () => (location.hash === "#usage" ? "usage" : "conversations");

let wake = () => {};
let woken = false;
let introduced = false;
let closed = false;

function lookNow() {
  woken = true;
  wake();
}

async function introduce() {
  const about = await get("about");
  byId("scope").textContent = about.project ? folderName(about.project) : "";
  byId("project").hidden = Boolean(about.project);
  byId("close").hidden = !about.closes;
  whileBusy(byId("new"), () => startNew(about));
  whileBusy(byId("close"), close);
  introduced = true;
}

async function follow() {
  while (!closed) {
    const [shown, pause] = VIEWS[view()];
    const started = Date.now();
    woken = false;
    const looked = Promise.all([introduced || introduce(), shown.refresh()]);
    const failure = await looked.then(() => "", (failure) => `This could not be read. ${failure.message}`);
    if (closed) return;
    notice(byId("failure"), failure);
    if (failure && !byId("rows").children.length) notice(byId("count"), "");
    // Each look costs the server a job, so a slow machine and a hidden tab look less often.
    const wait = document.hidden ? 60_000 : Math.min(Math.max(pause, 2 * (Date.now() - started)), 30_000);
    if (!woken) await new Promise((resolve) => setTimeout((wake = resolve), wait));
  }
}

function showView() {
  for (const section of document.querySelectorAll("[data-view]")) section.hidden = section.dataset.view !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
  lookNow();
}

async function close() {
  await post("close");
  closed = true;
  document.body.replaceChildren(make("p", {}, "The page is closed. Run “aibox sessions” to open it again."));
}

addEventListener("hashchange", showView);
addEventListener("acted", lookNow);
addEventListener("visibilitychange", () => document.hidden || lookNow());
showView();
follow();
