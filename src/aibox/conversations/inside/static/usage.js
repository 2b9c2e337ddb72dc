// Tokens and their cost: totals, a chart in which a day can be picked, and tables.

import { get } from "./api.js";
import { arrange, byId, make, shortNames } from "./dom.js";

const KINDS = {
  input_tokens: "Input",
  output_tokens: "Output",
  cache_read_tokens: "Cache read",
  cache_write_tokens: "Cache write",
};
const STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -7, PageUp: 7, Home: -Infinity, End: Infinity };
const SERIES = 6; // colours in usage.css

const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const currency = new Intl.NumberFormat("en", { style: "currency", currency: "USD" }).format;
const dollars = (amount) => (amount > 0 && amount < 0.01 ? "<$0.01" : currency(amount));
const dates = new Intl.DateTimeFormat("en", { weekday: "short", month: "short", day: "numeric", year: "numeric", timeZone: "UTC" });

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const tokens = (rows) => sum(rows, (row) => sum(Object.keys(KINDS), (kind) => row[kind]));
const isPriced = (row) => row.cost_usd !== null;
const cost = (rows) => (rows.some(isPriced) ? dollars(sum(rows, (row) => row.cost_usd ?? 0)) : "no price");

/** What a cost leaves out, or nothing. It never rounds to none or to all. */
function gap(rows, words = "of tokens unpriced") {
  const share = (100 * tokens(rows.filter((row) => !isPriced(row)))) / tokens(rows);
  if (!share || !rows.some(isPriced)) return "";
  return `${share < 1 ? "<1" : share > 99 ? ">99" : Math.round(share)}% ${words}`;
}

let all = null;
let days = [];
let byDay = new Map();
let picked = null;

// These stay while the rest is drawn again, and so keep the focus.
const step = (by, label, ariaLabel) => make("button", { ariaLabel, onclick: () => pick(days.indexOf(picked) + by) }, label);
const [date, reading] = [make("strong"), make("p.reading", { ariaLive: "polite" })];
const chart = make("div.chart", { role: "slider", tabIndex: 0, ariaLabel: "Day", ariaValueMin: 0 });
const [legend, ends] = [make("div.axis.quiet"), make("div.axis.quiet")];
const picker = make("div.picker", {}, date, step(-1, "‹", "The day before"), step(1, "›", "The day after"));
const figure = make("figure.card", {}, picker, reading, legend, chart, ends);

export async function refresh() {
  const { rows } = await get("usage");
  if (JSON.stringify(rows) === JSON.stringify(all) && days.at(-1) === lastDays(1)[0]) return;
  all = rows;
  draw();
}

function draw() {
  if (!all) return;
  days = lastDays(Number(byId("period").value));
  const rows = all.filter((row) => row.day >= days[0]);
  if (!rows.length) return byId("report").replaceChildren(make("p.quiet", {}, "No tokens were used in this period."));
  const priced = all.some(isPriced);
  const tile = (label, value, note) => make("div.card", {}, make("h3", {}, label), make("strong", {}, value), caveat(note));
  const tiles = Object.entries(KINDS).map(([kind, label]) => tile(label, short(sum(rows, (row) => row[kind]))));
  const unpriced = [...new Set(rows.filter((row) => !isPriced(row)).map((row) => row.model))];
  const missing = unpriced.length && ` They leave out ${unpriced.join(", ")}: the setting "prices" can give a price.`;
  const projects = grouped(rows, (row) => row.project);
  const names = shortNames([...projects.keys()].filter(Boolean));
  drawChart(rows);
  arrange(byId("report"), [
    make("div.totals", {}, priced && tile("Estimated cost", cost(rows), gap(rows)), ...tiles),
    figure,
    table("Project", projects, (path) => names.get(path) ?? "no project", priced),
    table("Model", grouped(rows, (row) => `${row.agent} · ${row.model}`), String, priced),
    make("p.quiet", {}, priced ? "Costs are estimates at API list prices." : "", priced && missing),
  ]);
}

const caveat = (text) => text && make("small.caveat", {}, text);

function lastDays(count) {
  const now = new Date();
  const day = (back) => new Date(Date.UTC(now.getFullYear(), now.getMonth(), now.getDate() - back));
  return Array.from({ length: count }, (_, at) => day(count - 1 - at).toISOString().slice(0, 10));
}

function grouped(rows, key) {
  const groups = new Map();
  for (const row of rows) (groups.get(key(row)) ?? groups.set(key(row), []).get(key(row))).push(row);
  return groups;
}

function drawChart(rows) {
  const agents = [...new Set(rows.map((row) => row.agent))].sort();
  const series = (agent) => `series-${agents.indexOf(agent) % SERIES}`;
  byDay = grouped(rows, (row) => row.day);
  const peak = Math.max(...[...byDay.values()].map(tokens));
  const columns = days.map((day) => {
    const parts = agents.map((agent) => {
      const used = tokens((byDay.get(day) ?? []).filter((row) => row.agent === agent));
      const part = used && make(`div.${series(agent)}`);
      if (part) part.style.height = `max(1px, ${(100 * used) / peak}%)`;
      return part;
    });
    return make("div.day", {}, ...parts);
  });
  chart.replaceChildren(...columns);
  chart.ariaValueMax = days.length - 1;
  const keys = agents.map((agent) => make("span", {}, make(`span.key.${series(agent)}`), agent));
  legend.replaceChildren(make("span", {}, `Up to ${short(peak)} a day`), make("span.keys", {}, ...keys));
  ends.replaceChildren(make("span", {}, days[0]), make("span", {}, days.at(-1)));
  pick(days.includes(picked) ? days.indexOf(picked) : days.findLastIndex((day) => byDay.has(day)));
}

function pick(wanted) {
  const at = Math.min(Math.max(wanted, 0), days.length - 1);
  const rows = byDay.get((picked = days[at])) ?? [];
  const figures = [`${tokens(rows).toLocaleString("en")} tokens`, rows.length && all.some(isPriced) && cost(rows)];
  const words = figures.filter(Boolean).join(" · ");
  date.textContent = dates.format(new Date(picked));
  chart.querySelector(".picked")?.classList.remove("picked");
  chart.children[at].classList.add("picked");
  Object.assign(chart, { ariaValueNow: at, ariaValueText: [date.textContent, words, gap(rows)].filter(Boolean).join(", ") });
  reading.replaceChildren(words, " ", caveat(gap(rows)));
}

function table(heading, groups, name, priced) {
  const line = (cell, title, ...cells) => make("tr", { title }, ...cells.map((parts) => parts && make(cell, {}, ...parts)));
  const lines = [...groups]
    .sort(([, a], [, b]) => tokens(b) - tokens(a))
    .map(([key, rows]) => line("td", key ?? "", [name(key)], [short(tokens(rows))], priced && [cost(rows), caveat(gap(rows, "unpriced"))]));
  return make("div.card", {}, make("table", {}, line("th", "", [heading], ["Tokens"], priced && ["Cost"]), ...lines));
}

chart.onkeydown = (event) => {
  if (!(event.key in STEPS) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  pick(days.indexOf(picked) + STEPS[event.key]);
};
// By position, since over a year a day is narrower than a finger.
chart.onpointerdown = chart.onpointermove = ({ clientX }) => {
  const { left, width } = chart.getBoundingClientRect();
  pick(Math.floor((days.length * (clientX - left)) / width));
};
byId("period").onchange = draw;
