// One conversation in the list: its heading, and the details that show when it is open.

import { buttonsFor } from "./actions.js";
import { get } from "./api.js";
import { age, externalLink, folderName, isLive, make, plural } from "./dom.js";

const TURNS_AT_ONCE = 200;
const ORIGINS = { sandbox: null, "old-layout": "old layout" };

export class Row {
  #summary = make("summary");
  #detail;
  #data;
  #drawn;
  element = make("details.row", { ontoggle: () => this.#showDetail() }, this.#summary);

  show(data, match) {
    this.#data = data;
    this.element.dataset.id = data.id;
    const drawn = JSON.stringify([data, match, age(data.time)]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.#summary.replaceChildren(...heading(data, match));
    this.#showDetail();
  }

  #showDetail() {
    if (!this.element.open) return;
    if (!this.#detail) this.element.append((this.#detail = new Detail()).element);
    this.#detail.show(this.#data);
  }
}

function heading(data, match) {
  const origin = data.origin in ORIGINS ? ORIGINS[data.origin] : data.origin;
  const state = isLive(data) ? data.state : "";
  const reply = match ? [match.before, make("mark", {}, match.text), match.after] : [data.last_reply];
  const link = data.link
    ? externalLink(data.link, "claude.ai ↗")
    : data.overview && externalLink(data.overview, "not connected ↗");
  const place = folderName(data.project) + (data.workspace ? ` / ${data.workspace}` : "");
  return [
    make("span.title", {}, data.title),
    make(`span.state${state && "."}${state}`, {}, state, link),
    make("span.reply", {}, ...reply),
    make(
      "span.facts",
      {},
      make("span.project", { title: data.project ?? "" }, place),
      make("span", {}, data.agent),
      make("time", { dateTime: data.updated, title: new Date(data.time).toLocaleString() }, age(data.time)),
      make("span", {}, plural(data.messages, "message")),
      origin && make("span", {}, origin),
      data.machine && make("span", {}, `on ${data.machine}`),
    ),
  ];
}

class Detail {
  #buttons = make("div.buttons");
  #digest = make("div.digest", {}, make("p.quiet", {}, "Reading…"));
  #thread = make("div.thread");
  #whole = make("details.whole", { hidden: true }, make("summary", {}, "Whole conversation"), this.#thread);
  #turns = [];
  #drawn = 0;
  #row;
  element = make("div.detail", {}, this.#buttons, this.#digest, this.#whole);

  constructor() {
    this.#whole.ontoggle = () => this.#whole.open && !this.#drawn && this.#draw(TURNS_AT_ONCE);
  }

  show(row) {
    const before = this.#row;
    this.#row = row;
    const differs = (...keys) => keys.some((key) => String(row[key]) !== String(before?.[key]));
    if (differs("actions", "command", "state", "link", "title") || !before.messages !== !row.messages) {
      const focused = this.#buttons.contains(document.activeElement) && document.activeElement.textContent;
      this.#buttons.replaceChildren(...buttonsFor(row));
      [...this.#buttons.children].find((button) => button.textContent === focused)?.focus();
    }
    if (differs("updated", "messages")) this.#load(row);
  }

  async #load(row) {
    let messages;
    try {
      messages = row.messages ? (await get("messages", { id: row.id })).messages : [];
    } catch (failure) {
      return this.#digest.replaceChildren(make("div.notice.failure", { role: "alert" }, failure.message));
    }
    if (row.updated !== this.#row.updated) return; // a newer answer is on its way
    const last = (role) => messages.findLast((message) => message.role === role);
    const first = messages.find((message) => message.role === "user");
    // The title is often the summary or the first prompt, and is right above.
    const differsFromTitle = (message) => message && message.text.trim().replace(/\s+/g, " ") !== row.title;
    const opening = differsFromTitle(last("summary"))
      ? ["Summary", last("summary")]
      : ["First prompt", first !== last("user") && differsFromTitle(first) && first];
    const parts = [
      opening,
      ["Last prompt", last("user")],
      ["Last reply", last("assistant")],
    ].filter(([, message]) => message);
    this.#digest.replaceChildren(
      ...parts.map(([label, message]) => make("div", {}, make("h4", {}, label), paragraph(message))),
      make("div.words.quiet", {}, [row.project, row.id].filter(Boolean).join(" · ")),
    );
    this.#turns = inTurns(messages);
    this.#whole.hidden = !messages.length;
    if (this.#drawn) this.#draw(0);
  }

  /** Draw `more` turns, and those that came since. The last one drawn may have grown, so it is redone. */
  #draw(more) {
    this.#thread.querySelector(":scope > button")?.remove();
    this.#thread.lastElementChild?.remove();
    this.#drawn += more;
    const fresh = this.#turns.slice(this.#thread.children.length, this.#drawn);
    this.#thread.append(...fresh.map((turn) => drawTurn(turn, this.#row.agent)));
    if (this.#turns.length > this.#drawn) {
      this.#thread.append(make("button", { onclick: () => this.#draw(TURNS_AT_ONCE) }, "Show more"));
    }
  }
}

const isToolUse = (message) => message.role === "tool" || message.role === "output";
const paragraph = (message) => make(`p.words.${message.role}`, {}, message.text.trim());

/** Each message is a turn, except that the tool calls between two messages are one. */
function inTurns(messages) {
  const turns = [];
  for (const message of messages) {
    if (isToolUse(message) && turns.length && isToolUse(turns.at(-1)[0])) turns.at(-1).push(message);
    else turns.push([message]);
  }
  return turns;
}

function drawTurn(turn, agent) {
  const [first] = turn;
  if (isToolUse(first)) {
    const calls = turn.filter((message) => message.role === "tool").length;
    return make("details.steps", {}, make("summary", {}, plural(calls, "tool call")), ...turn.map(paragraph));
  }
  const speaker = { user: "You", summary: "Summary" }[first.role] ?? agent;
  const time = first.time && make("time", {}, new Date(first.time * 1000).toLocaleString());
  return make(`div.message.${first.role}`, {}, make("h4", {}, speaker, time), paragraph(first));
}
