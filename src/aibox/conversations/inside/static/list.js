// The list and its keys. It follows the server, filters as the user types, and draws only as far as they scroll.

import { get } from "./api.js";
import { arrange, byId, fold, isLive, make, notice, plural, shortNames } from "./dom.js";
import * as reader from "./reader.js";
import { go, here, link } from "./route.js";
import { isBlocked, Row } from "./row.js";

const ROWS_AT_ONCE = 100;
const STALE_AFTER_MS = 30_000;
const DAY_MS = 86_400_000;
const KEY_STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };

const known = new Map();
const headings = new Map();
let drawn = new Map();
let sorted = null; // until the first answer
let revision = "";
let limit = ROWS_AT_ONCE;
let search = null; // {text, matches or failure}, from Enter until the next key

const urgency = (row) => (isBlocked(row) ? 3 : ({ waiting: 2, working: 1 }[row.state] ?? 0));

/** Show what the address says: `id` is open, `q` is searched for or `filter` is typed, and `project` is chosen. */
export function follow({ q, filter, project }) {
  const typed = q ?? filter ?? "";
  if (byId("query").value.trim() !== typed) byId("query").value = typed;
  byId("project").value = project ?? "";
  if (!q) search = null;
  else if (q !== search?.text) searchAll(q);
  draw();
}

/** The address of the list as it is now, with `id` open. */
function values(id) {
  const typed = byId("query").value.trim();
  return { id, project: here().project, [search ? "q" : "filter"]: typed };
}

export async function refresh() {
  // A suspended server never answers. A first answer may take long, but until then nothing is shown as live.
  const signal = revision ? AbortSignal.timeout(STALE_AFTER_MS) : undefined;
  const changes = await get("sessions", { since: revision }, signal).catch(forgetLiveState);
  if (!revision) known.clear();
  revision = changes.revision;
  for (const id of changes.gone) known.delete(id);
  for (const row of changes.sessions) {
    const fields = [row.title, row.project, row.workspace, row.agent, row.origin, row.machine, row.last_reply, row.id];
    known.set(row.id, Object.assign(row, { time: Date.parse(row.updated), searchText: fold(fields.join(" ")) }));
  }
  if (!sorted || changes.gone.length || changes.sessions.length) {
    sorted = [...known.values()].sort((a, b) => urgency(b) - urgency(a) || b.time - a.time);
    fillProjectMenu();
  }
  notice(byId("warnings"), changes.warnings.slice(0, 5).join("\n"));
  const waiting = sorted.filter((row) => row.state === "waiting").length;
  document.title = waiting ? `(${waiting}) aibox` : "aibox";
  draw();
  await reader.catchUp();
}

/** With no answer, nobody knows what is running. The next answer brings every row again. */
function forgetLiveState(failure) {
  revision = "";
  for (const row of known.values()) if (isLive(row)) Object.assign(row, { state: "unknown", actions: [], link: null });
  sorted?.sort((a, b) => b.time - a.time);
  document.title = "aibox";
  draw();
  throw failure;
}

function fillProjectMenu() {
  const select = byId("project");
  const paths = [...new Set(sorted.map((row) => row.project).filter(Boolean))].sort();
  const labels = shortNames(paths);
  for (const row of sorted) row.label = labels.get(row.project);
  if (select.dataset.paths === paths.join("\0")) return;
  select.dataset.paths = paths.join("\0");
  const option = (value, text) => make("option", { value, selected: value === here().project }, text);
  select.replaceChildren(option("", "All projects"), ...paths.map((path) => option(path, labels.get(path))));
}

function draw() {
  const { view, id, project, q } = here();
  if (!sorted || view !== "conversations") return;
  // An agent's row has its program's id until its first prompt.
  const successor = id && !known.has(id) && sorted.find((row) => row.program === id);
  if (successor) return go(view, { ...here(), id: successor.id }, { replace: true });
  const terms = fold(byId("query").value).split(/\s+/).filter(Boolean);
  const matches = (row) => search?.matches?.has(row.id) ?? terms.every((term) => row.searchText.includes(term));
  const rows = sorted.filter((row) => (!project || row.project === project) && matches(row));
  const elements = [];
  const before = drawn;
  drawn = new Map();
  for (const data of rows.slice(0, limit)) {
    const row = before.get(data.id) ?? new Row();
    drawn.set(data.id, row);
    const href = link(view, values(data.id));
    row.show(data, { match: search?.matches?.get(data.id), href, current: data.id === id });
    elements.push(heading(group(data)), row.element);
  }
  arrange(byId("rows"), [...new Set(elements)]);
  byId("more").hidden = rows.length <= limit;
  notice(byId("count"), countText(rows, terms.length > 0));
  byId("back").href = link(view, values());
  reader.show(id, known.get(id), q);
}

function group(row) {
  if (isLive(row)) return isBlocked(row) ? "Waiting for you" : row.state === "waiting" ? "Done" : "Working";
  const days = (new Date().setHours(0, 0, 0, 0) - row.time) / DAY_MS;
  return days <= 0 ? "Today" : days <= 1 ? "Yesterday" : days <= 7 ? "This week" : "Earlier";
}

function heading(name) {
  if (!headings.has(name)) headings.set(name, make("h3", {}, name));
  return headings.get(name);
}

function countText(rows, filtered) {
  const count = plural(rows.length, "conversation");
  if (search?.failure) return `The search failed. ${search.failure.message}`;
  if (search) return search.matches ? `Found in ${count}` : "Searching…";
  if (filtered) return `${count} by title, project or last reply. Enter searches all that was said.`;
  return known.size ? count : "No conversations yet. They appear here as soon as an agent starts one.";
}

function filter() {
  search = null;
  limit = ROWS_AT_ONCE;
  byId("scroller").scrollTop = 0;
  go("conversations", values(here().id), { replace: true });
  draw();
}

function submit(event) {
  event.preventDefault();
  const text = byId("query").value.trim();
  if (!text) return;
  searchAll(text);
  go("conversations", values(here().id), { replace: true });
}

async function searchAll(text) {
  const pending = (search = { text });
  draw();
  try {
    const { sessions } = await get("search", { q: text });
    pending.matches = new Map(sessions.map((row) => [row.id, row.match]));
  } catch (failure) {
    pending.failure = failure;
  }
  draw();
}

function showMore() {
  limit += ROWS_AT_ONCE;
  draw();
}

byId("query").oninput = filter;
byId("project").onchange = ({ target }) => go("conversations", { ...here(), project: target.value }, { replace: true });
byId("find").onsubmit = submit;
byId("more").onclick = showMore;
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && showMore(), {
  root: byId("scroller"),
  rootMargin: "600px",
}).observe(byId("more"));

// A row that is open already changes no address, but Enter on it still goes to its messages.
byId("rows").onclick = ({ target }) => target.closest(".row") && byId("thread").focus();

/** Esc in the reader goes to its row. Where the list is not beside it, that closes the conversation. */
function leaveReader() {
  const row = drawn.get(here().id)?.element ?? byId("query");
  if (!byId("list").offsetParent) {
    go("conversations", values());
    draw();
  }
  row.focus();
}

// Within the reader, the browser's own keys scroll.
addEventListener("keydown", (event) => {
  const { key, target } = event;
  const query = byId("query");
  const typing = target !== query && target.matches("select, input, textarea");
  if (typing || byId("dialog").open || event.isComposing || here().view !== "conversations") return;
  if (event.ctrlKey || event.metaKey || event.altKey || (target === query && key.length === 1)) return;
  const reading = here().id && !byId("list").contains(target);
  if (key === "/" || (key === "Escape" && !reading && target !== query)) {
    if (reading) leaveReader();
    query.focus();
    query.select();
  } else if (reading) {
    if (key !== "Escape") return reader.press(event);
    leaveReader();
  } else if (key in KEY_STEPS) {
    const stops = [query, ...document.querySelectorAll(".row")];
    stops[stops.indexOf(target.closest(".row") ?? query) + KEY_STEPS[key]]?.focus();
  } else if (key === "Escape") {
    query.value = "";
    filter();
  } else return;
  event.preventDefault();
});
