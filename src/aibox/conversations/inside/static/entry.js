// What a thread is made of: messages, and steps that fold away, such as a tool's call or a subagent's work.

import { address, get } from "./api.js";
import { drawCounts, drawDiff } from "./diff.js";
import { arrange, make, toast } from "./dom.js";
import { mark } from "./marks.js";

const CHARS_AT_ONCE = 100_000;

/** Entries in the order of their numbers. One that is shown again keeps its element, so it stays open and focused. */
export class Entries {
  element = make("div.entries");
  #context;
  #drawn = new Map();

  constructor(context) {
    this.#context = context;
  }

  show(entries) {
    for (const data of entries) {
      const Kind = data.label ? Step : Message;
      if (!(this.#drawn.get(data.number) instanceof Kind)) this.#drawn.set(data.number, new Kind(this.#context));
      this.#drawn.get(data.number).show(data);
    }
    arrange(this.element, [...this.#drawn].sort(([a], [b]) => a - b).map(([, entry]) => entry.element));
  }

  clear() {
    this.#drawn.clear();
    this.element.replaceChildren();
  }

  /** Unfold an entry as far as its first match, and bring that into view. */
  async reveal(number) {
    const entry = this.#drawn.get(number);
    if (!entry) return;
    this.element.querySelector(".current")?.classList.remove("current");
    await entry.unfold?.();
    const target = entry.element.querySelector(".current") ?? entry.element;
    target.classList.add("current");
    (target.querySelector("mark") ?? target).scrollIntoView({ block: "center" });
  }
}

class Message {
  element = make("div.message");
  #context;
  #stamp;

  constructor(context) {
    this.#context = context;
  }

  show({ role, time, stamp, parts }) {
    if (stamp === this.#stamp) return;
    this.#stamp = stamp;
    this.element.classList.add(role);
    const when = time && new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    if (when) this.element.dataset.time = when;
    this.element.replaceChildren(...parts.map((part) => drawPart(part, this.#context)));
    mark(this.element, this.#context.query);
  }
}

class Step {
  #summary = make("summary");
  #body = make("div.body");
  element = make("details.step", { ontoggle: () => this.#load() }, this.#summary, this.#body);
  #context;
  #data;
  #loaded; // the stamp of what the body has
  #inner; // a subagent's entries

  constructor(context) {
    this.#context = context;
  }

  show(data) {
    if (data.stamp === this.#data?.stamp) return;
    const isNew = !this.#data;
    this.#data = data;
    this.element.classList.add(data.role);
    this.element.classList.toggle("failed", data.failure === "failed");
    // A file is named from its project, so that a narrow line still has its own name.
    const inProject = `${this.#context.project}/`;
    const words = data.subject.startsWith(inProject) ? data.subject.replaceAll(inProject, "") : data.subject;
    const subject = make("span.subject", { title: data.subject }, words);
    mark(subject, this.#context.query);
    const end = data.failure ? make("span.badge", {}, data.failure) : drawCounts(data.added, data.removed);
    this.#summary.replaceChildren(make("span.label", {}, data.label), subject, end);
    // The server sends the body along if it is worth showing at once.
    if (data.parts) this.#draw(data);
    if (data.parts && isNew) this.element.open = true;
    this.#load();
  }

  async unfold() {
    if (this.#data.role === "subagent") this.#loaded = null; // so that its matches are asked for
    const matches = await this.#load(true);
    if (matches?.length) await this.#inner.reveal(matches[0]);
  }

  async #load(opening = false) {
    const { path, stamp } = this.#data;
    const isWanted = (opening || this.element.open) && this.#loaded !== stamp;
    if (isWanted) this.#loaded = stamp;
    if (opening) this.element.open = true;
    if (!isWanted) return;
    try {
      const whole = await get("entry", { id: this.#context.id, path, q: this.#context.query });
      this.#draw(whole);
      return whole.matches;
    } catch (failure) {
      this.#loaded = null;
      this.#body.replaceChildren(make("div.notice.failure", { role: "alert" }, failure.message));
    }
  }

  #draw({ stamp, parts, entries }) {
    this.#loaded = stamp;
    if (entries) {
      (this.#inner ??= new Entries(this.#context)).show(entries);
      return arrange(this.#body, [this.#inner.element]);
    }
    const drawn = parts.map((part) => drawPart(part, this.#context));
    this.#body.replaceChildren(...(drawn.length ? drawn : [make("p.note", {}, "No output.")]));
    mark(this.#body, this.#context.query);
  }
}

function drawPart({ role, text, html, path }, { id }) {
  if (html !== undefined) return drawMarkdown(html);
  if (role === "diff") return drawDiff(text);
  if (role === "image") {
    const href = address("image", { id, path });
    const image = make("img", { src: href, alt: "An image in the conversation", loading: "lazy" });
    return make("a.picture", { href, target: "_blank" }, image);
  }
  return drawText(role === "user" || role === "note" ? `p.${role}` : `pre.${role}`, text);
}

/** Of a very long text both ends show, and a button for the rest. */
function drawText(kind, text) {
  if (text.length <= CHARS_AT_ONCE) return make(kind, {}, text);
  const end = CHARS_AT_ONCE / 2;
  const label = `Show the ${(text.length - 2 * end).toLocaleString("en")} characters in between`;
  const rest = make("button", { onclick: () => rest.replaceWith(text.slice(end, -end)) }, label);
  return make(kind, {}, text.slice(0, end), rest, text.slice(-end));
}

/** The server's renderer lets no markup of a transcript through, and the page's policy would run none. */
function drawMarkdown(html) {
  const prose = make("div.prose", { innerHTML: html });
  for (const block of prose.querySelectorAll(".code")) {
    const copy = () => navigator.clipboard.writeText(block.querySelector("pre").textContent);
    const onclick = () => copy().then(() => toast("Copied the code"), () => toast("The browser refused to copy"));
    block.append(make("button.ghost.copy", { onclick, ariaLabel: "Copy the code" }));
  }
  return prose;
}
