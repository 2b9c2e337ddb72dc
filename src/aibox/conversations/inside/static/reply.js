// Below an open conversation: what its detached agent asks, and the ways to answer and reply.

import { busyButton, whileBusy } from "./actions.js";
import { about, command, get } from "./api.js";
import { arrange, byId, isLive, make, notice } from "./dom.js";

const SCREEN_EVERY_MS = 3000;
const ARMING_MS = 600; // a click that was aimed at one question must not land on the next
const CUT_AT = 1000; // characters of a question, as in events.py
const HIDING = /[\0-\x08\v-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g; // these hide or reorder text
const OPENS_A_FIELD = /^(\[.\] )?(Type something|Type here to|Tell Claude what|Enter a custom value)/; // the reply box does that
const PLAN = "Go ahead with this plan?"; // as in events.py, like the next
const SEVERAL = "One of these, as its screen shows:";
const ROOMY = "(min-width: 56rem) and (min-height: 44rem)";
const HINTS = {
  prompt: "Reply",
  answer: "Or answer in your own words",
  permission: "Allow or deny first",
  working: "It is working. Your reply can go when it is done",
};

const drafts = new Map(); // by program, since a new agent's row gets another id at its first prompt
const asking = make("div.asking");
const choices = make("div.buttons");
const screen = make("pre", { tabIndex: 0 });
const terminal = make("details.terminal", { ontoggle: look }, make("summary", {}, "Its terminal"), screen);
const text = make("textarea", { rows: 1, ariaLabel: "Reply" });
const send = make("button.primary", {}, "Send");
const writing = make("div.writing", {}, text, send);

let row;
let wait = ""; // which of the agent's waits is drawn
let menu; // the part of its screen that the options came from
let withheld; // the answers to a permission that only its screen names, until that is shown
let timer;
let looks = 0; // only the latest draws

function show(shown) {
  const before = row;
  row = about.controls && shown?.program && isLive(shown) ? shown : null;
  arrange(byId("composer"), row ? [asking, terminal, choices, writing] : []);
  if (!row) return;
  if (row.program !== before?.program) {
    text.value = drafts.get(row.program) ?? "";
    terminal.open = !row.messages;
    screen.textContent = "";
  }
  text.placeholder = HINTS[row.waiting_for ?? "working"];
  send.disabled = !["prompt", "answer"].includes(row.waiting_for);
  const now = JSON.stringify([row.program, row.waiting_for, row.since, row.question]); // which can come late
  if (now !== wait || !before) drawWait(row, isBlocked(before));
  wait = now;
}

const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
const withBox = (label) => label.replace(/^\[(.)\] /, (_, tick) => (tick === " " ? "☐ " : "☑ "));
const isBlocked = (some) => ["permission", "answer"].includes(some?.waiting_for);
const needsScreen = (question) => !question || question.startsWith(SEVERAL);
// Of a command the screen says nothing more. It has an edit's lines, a tool's arguments and what each option means.
const hasRoomForMore = (question) => !question.startsWith("Bash: ") && matchMedia(ROOMY).matches;

function drawWait({ program, machine, since, waiting_for: kind, question }, wasBlocked) {
  asking.hidden = !isBlocked(row);
  const isPlan = kind === "answer" && question?.startsWith(PLAN) && row.agent === "claude";
  if (isPlan) question = PLAN; // the conversation has all of it, just above
  const title = kind === "permission" ? "Needs a permission" : "Asks a question";
  asking.replaceChildren(
    make("h3", {}, title),
    question ? make(kind === "permission" ? "pre" : "p", {}, question.replace(HIDING, escaped)) : "",
    question?.length >= CUT_AT ? make("p.quiet", {}, "This is only its start. Terminal shows all of it.") : "",
  );
  const permit = (allow) => () => command("permit", { program, machine, since, allow });
  menu = undefined;
  const answers = kind === "permission" ? [["button.primary", "Allow", permit(true)], ["button", "Deny", permit(false)]] : [];
  withheld = needsScreen(question ?? "") && answers.length ? answers : null;
  offer(withheld ? [] : answers);
  if (isBlocked(row)) terminal.open = needsScreen(question ?? "") || (!isPlan && hasRoomForMore(question));
  else if (wasBlocked) terminal.open = false;
  if (isBlocked(row)) screen.textContent = "Reading…";
  look();
}

/** The buttons go once one has worked, since the row takes a moment to tell of that. */
function offer(buttons) {
  const answer = async (button, work) => {
    const others = drawn.filter((each) => each !== button);
    for (const other of others) other.disabled = true;
    await work().finally(() => others.forEach((other) => (other.disabled = false)));
    if (button.isConnected) offer([]);
    look();
  };
  const drawn = buttons.map(([kind, label, work]) => {
    const button = busyButton(kind, label, () => answer(button, work));
    setTimeout(() => (button.disabled = false), ARMING_MS);
    return Object.assign(button, { disabled: true });
  });
  choices.replaceChildren(...drawn);
  choices.hidden = !drawn.length;
}

/** Follow its screen, while that is shown. */
async function look() {
  clearTimeout(timer);
  if (!row || !(terminal.open || row.waiting_for === "answer")) return;
  const { program, machine, since } = row;
  const mine = ++looks;
  const found = terminal.closest("[hidden]") || document.hidden ? null : await get("host/screen", { program, machine }).catch(() => null);
  if (mine !== looks) return;
  timer = setTimeout(look, SCREEN_EVERY_MS);
  if (!found || row?.program !== program || row.since !== since) return;
  const atEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 20;
  notice(screen, found.text.replace(/\n{3,}/g, "\n\n"));
  if (atEnd) screen.scrollTop = screen.scrollHeight;
  if (withheld) offer(withheld);
  withheld = null;
  if (row.waiting_for !== "answer" || (found.menu === menu && !choices.hidden)) return;
  menu = found.menu;
  const choose = (number) => () => command("choose", { program, machine, since, menu: found.menu, number });
  offer(found.options.flatMap((label, at) => (OPENS_A_FIELD.test(label) ? [] : [["button", withBox(label), choose(at + 1)]])));
}

whileBusy(send, async () => {
  const { program, machine, since } = row;
  const sent = text.value;
  if (!sent.trim()) return text.focus();
  await command("reply", { program, machine, since, text: sent });
  const rest = (drafts.get(program) ?? "").replace(sent, ""); // what was typed meanwhile
  drafts.set(program, rest);
  if (row?.program === program) text.value = rest;
});

text.oninput = () => drafts.set(row.program, text.value);
text.onkeydown = (event) => {
  const touch = matchMedia("(pointer: coarse)").matches; // its keyboard has no other way to break a line
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || touch) return;
  event.preventDefault();
  send.click();
};
addEventListener("showing", ({ detail }) => show(detail));
