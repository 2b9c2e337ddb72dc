// One conversation in the list.

import { Detail } from "./detail.js";
import { age, folderName, isLive, make, outward, plural } from "./dom.js";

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
  const link = data.link ? outward(data.link, "claude.ai ↗") : data.overview && outward(data.overview, "not connected ↗");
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
