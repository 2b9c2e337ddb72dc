// What an open row shows.

import { buttonsFor } from "./actions.js";
import { get } from "./api.js";
import { make, plural } from "./dom.js";

const TURNS_AT_ONCE = 200;

export class Detail {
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
    const isNews = (message) => message && message.text.trim().replace(/\s+/g, " ") !== row.title;
    const opening = isNews(last("summary"))
      ? ["Summary", last("summary")]
      : ["First prompt", first !== last("user") && isNews(first) && first];
    const parts = [
      opening,
      ["Last prompt", last("user")],
      ["Last reply", last("assistant")],
    ].filter(([, message]) => message);
    this.#digest.replaceChildren(
      ...parts.map(([label, message]) => make("div", {}, make("h4", {}, label), words(message))),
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

const isStep = (message) => message.role === "tool" || message.role === "output";
const words = (message) => make(`p.words.${message.role}`, {}, message.text.trim());

/** Each message is a turn, except that the tool calls between two messages are one. */
function inTurns(messages) {
  const turns = [];
  for (const message of messages) {
    if (isStep(message) && turns.length && isStep(turns.at(-1)[0])) turns.at(-1).push(message);
    else turns.push([message]);
  }
  return turns;
}

function drawTurn(turn, agent) {
  const [first] = turn;
  if (isStep(first)) {
    const calls = turn.filter((message) => message.role === "tool").length;
    return make("details.steps", {}, make("summary", {}, plural(calls, "tool call")), ...turn.map(words));
  }
  const speaker = { user: "You", summary: "Summary" }[first.role] ?? agent;
  const time = first.time && make("time", {}, new Date(first.time * 1000).toLocaleString());
  return make(`div.message.${first.role}`, {}, make("h4", {}, speaker, time), words(first));
}
