// The open conversation: its header, its thread, and the way from one match to the next.

import { buttonsFor } from "./actions.js";
import { age, byId, make, notice } from "./dom.js";
import { drawFacts } from "./row.js";
import { Thread } from "./thread.js";

const LINE_PX = 60;

let open = {}; // {id, query, thread, row, drawn}

/** `row` is undefined if the list does not have `id`. */
export function show(id, row, query) {
  byId("reader").hidden = !id;
  byId("welcome").hidden = Boolean(id);
  if (id !== open.id || query !== open.query || !row !== !open.row) start(id, row, query);
  open.row = row;
  const drawn = row && JSON.stringify([row, age(row.time)]);
  if (drawn === open.drawn) return;
  open.drawn = drawn;
  drawHeader(row);
  dispatchEvent(new CustomEvent("showing", { detail: row }));
}

function start(id, row, query) {
  const isOther = id !== open.id;
  // Without its search, a conversation stays where it is.
  if (!isOther && open.thread && row && !query) {
    open.query = query;
    return open.thread.forgetQuery();
  }
  open.thread?.close();
  open = { id, query, thread: row && new Thread(row, query, drawMatch), version: row && version(row) };
  drawMatch(null);
  if (id && isOther && document.activeElement !== byId("query")) byId("thread").focus();
  if (row) return;
  drawHeader(null);
  const missing = make("p.empty", {}, "This conversation is not in the list. It may have been deleted.");
  byId("thread").replaceChildren(id ? missing : "");
  dispatchEvent(new CustomEvent("showing", { detail: null }));
}

const version = (row) => [row.updated, row.messages, row.state, row.since, row.last_reply].join();

/** After each poll. A tool's output and a subagent's work change no row, so a working agent's is always read. */
export async function catchUp() {
  const { row, thread } = open;
  if (!thread || (open.version === version(row) && row.state !== "working" && !thread.failed)) return;
  open.version = version(row);
  await thread.update();
}

function drawHeader(row) {
  byId("title").textContent = byId("title").title = row?.title ?? "Not found";
  byId("facts").replaceChildren(row ? drawFacts(row) : "");
  const actions = byId("actions");
  const focused = actions.contains(document.activeElement) && document.activeElement.textContent;
  actions.replaceChildren(...(row ? buttonsFor(row) : []));
  if (focused) ([...actions.children].find((button) => button.textContent === focused) ?? byId("thread")).focus();
}

function drawMatch(match) {
  byId("matches").hidden = !match;
  if (!match) return;
  const place = match.count ? `${match.number + 1} of ${match.count.toLocaleString("en")}` : "in no message";
  notice(byId("match"), `“${open.query}” ${place}`);
  byId("previous").hidden = byId("next").hidden = match.count < 2;
}

/** A key that was pressed while a conversation is open, outside the list. */
export function press(event) {
  const scroll = (lines) => byId("thread").scrollBy(0, lines * LINE_PX);
  const { thread } = open;
  const keys = {
    j: () => scroll(1),
    k: () => scroll(-1),
    n: () => thread.nextMatch(1),
    N: () => thread.nextMatch(-1),
    Home: () => thread.toStart(),
    End: () => thread.toEnd(),
  };
  if (!byId("thread").contains(event.target)) Object.assign(keys, { ArrowDown: keys.j, ArrowUp: keys.k });
  if (!thread || !keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
}

byId("previous").onclick = () => open.thread.nextMatch(-1);
byId("next").onclick = () => open.thread.nextMatch(1);
byId("latest").onclick = () => {
  byId("thread").focus();
  open.thread.toEnd();
};
