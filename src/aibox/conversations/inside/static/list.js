// The list and its keys. It follows the server, filters as the user types, and draws only as far as they scroll.

import { get } from "./api.js";
import { arrange, byId, folderName, isLive, make, notice, plural } from "./dom.js";
import { Row } from "./row.js";

const ROWS_AT_ONCE = 100;
const DAY_MS = 86_400_000;
const KEY_STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };

const known = new Map();
const headings = new Map();
let drawn = new Map();
let sorted = null; // until the first answer
let revision = "";
let limit = ROWS_AT_ONCE;
let search = null; // {text, matches or failure}, from Enter until the next key

const fold = (text) => text.toUpperCase().toLowerCase().replaceAll("ς", "σ").replaceAll("i\u0307", "i").normalize();
const urgency = (row) => ({ waiting: 2, working: 1 })[row.state] ?? 0;

export async function refresh() {
  const changes = await get("sessions", { since: revision });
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
}

function fillProjectMenu() {
  const select = byId("project");
  const paths = [...new Set(sorted.map((row) => row.project).filter(Boolean))].sort();
  if (select.dataset.paths === paths.join("\0")) return;
  select.dataset.paths = paths.join("\0");
  const chosen = select.value;
  const names = paths.map(folderName);
  const label = (path, at) => (names.indexOf(names[at]) === names.lastIndexOf(names[at]) ? names[at] : path);
  const option = (value, text) => make("option", { value, selected: value === chosen }, text);
  select.replaceChildren(option("", "All projects"), ...paths.map((path, at) => option(path, label(path, at))));
}

function draw() {
  if (!sorted) return;
  const project = byId("project").value;
  const terms = fold(byId("query").value).split(/\s+/).filter(Boolean);
  const matches = (row) => search?.matches?.has(row.id) ?? terms.every((term) => row.searchText.includes(term));
  const rows = sorted.filter((row) => (!project || row.project === project) && matches(row));
  const elements = [];
  const before = drawn;
  drawn = new Map();
  for (const data of rows.slice(0, limit)) {
    const row = before.get(data.id) ?? new Row();
    drawn.set(data.id, row);
    row.show(data, search?.matches?.get(data.id));
    elements.push(heading(group(data)), row.element);
  }
  arrange(byId("rows"), [...new Set(elements)]);
  byId("more").hidden = rows.length <= limit;
  notice(byId("count"), countText(rows, terms.length > 0));
}

function group(row) {
  if (isLive(row)) return row.state === "waiting" ? "Waiting for you" : "Working";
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
  if (search) return search.matches ? `“${search.text}” is in ${count}` : "Searching…";
  if (filtered) return `${count} by title, project or last reply. Enter searches all that was said.`;
  return known.size ? count : "No conversations yet. They appear here as soon as an agent starts one.";
}

function filter() {
  search = null;
  limit = ROWS_AT_ONCE;
  draw();
}

async function searchAll(event) {
  event.preventDefault();
  const text = byId("query").value;
  if (!text.trim()) return;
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
byId("project").onchange = draw;
byId("find").onsubmit = searchAll;
byId("more").onclick = showMore;
new IntersectionObserver((seen) => seen.at(-1).isIntersecting && showMore(), { rootMargin: "600px" }).observe(
  byId("more"),
);

// Enter and Space open a row by themselves, since it is a <details>.
addEventListener("keydown", (event) => {
  const { key, target } = event;
  const query = byId("query");
  const elsewhere = byId("dialog").open || target.matches("select") || event.isComposing;
  if (elsewhere || event.ctrlKey || event.metaKey || event.altKey || !query.offsetParent) return;
  if (target === query && key.length === 1) return;
  const row = target.closest(".row");
  if (key in KEY_STEPS) {
    const stops = [query, ...document.querySelectorAll(".row > summary")];
    stops[stops.indexOf(row?.firstElementChild ?? query) + KEY_STEPS[key]]?.focus();
  } else if (key === "Escape" && row?.open) {
    row.open = false;
    row.firstElementChild.focus();
  } else if (key === "Escape" && target === query) {
    query.value = "";
    filter();
  } else if (key === "Escape" || key === "/") {
    query.focus();
    query.select();
  } else return;
  event.preventDefault();
});
