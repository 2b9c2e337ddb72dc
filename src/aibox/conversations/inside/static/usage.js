// Tokens and their cost: totals, a chart by day, and tables.

import { get } from "./api.js";
import { byId, folderName, make } from "./dom.js";

const KINDS = {
  input_tokens: "Input",
  output_tokens: "Output",
  cache_read_tokens: "Cache read",
  cache_write_tokens: "Cache write",
};
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const currency = new Intl.NumberFormat("en", { style: "currency", currency: "USD" }).format;
const dollars = (amount) => (amount > 0 && amount < 0.01 ? "<$0.01" : currency(amount));

const sum = (rows, value) => rows.reduce((total, row) => total + value(row), 0);
const tokens = (rows) => sum(rows, (row) => sum(Object.keys(KINDS), (kind) => row[kind]));
const isPriced = (row) => row.cost_usd !== null;
const cost = (rows) => (rows.some(isPriced) ? dollars(sum(rows, (row) => row.cost_usd ?? 0)) : "–");

let all = null;

export async function refresh() {
  all = (await get("usage")).rows;
  draw();
}

function draw() {
  if (!all) return;
  const days = lastDays(Number(byId("period").value));
  const rows = all.filter((row) => row.day >= days[0]);
  if (!rows.length) return byId("report").replaceChildren(make("p.quiet", {}, "No tokens were used in this period."));
  const priced = rows.some(isPriced);
  const unpriced = [...new Set(rows.filter((row) => !isPriced(row)).map((row) => row.model))];
  const tile = (label, value) => make("div.card", {}, make("h3", {}, label), make("strong", {}, value));
  const tiles = Object.entries(KINDS).map(([kind, label]) => tile(label, short(sum(rows, (row) => row[kind]))));
  const note = `Costs are estimates at API list prices.${unpriced.length ? ` They leave out ${unpriced.join(", ")}.` : ""}`;
  byId("report").replaceChildren(
    make("div.totals", {}, ...tiles, priced && tile("Estimated cost", cost(rows))),
    chart(rows, days),
    table("Project", grouped(rows, (row) => row.project), folderName, priced),
    table("Model", grouped(rows, (row) => `${row.agent} · ${row.model}`), String, priced),
    make("p.quiet", {}, priced && note),
  );
}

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

function chart(rows, days) {
  const agents = [...new Set(rows.map((row) => row.agent))].sort();
  const series = (agent) => `series-${agents.indexOf(agent) % 4}`;
  const byDay = grouped(rows, (row) => row.day);
  const peak = Math.max(...[...byDay.values()].map(tokens));
  const columns = days.map((day) => {
    const its = byDay.get(day) ?? [];
    const parts = agents.map((agent) => {
      const used = tokens(its.filter((row) => row.agent === agent));
      const part = used && make(`div.${series(agent)}`);
      if (part) part.style.height = `max(1px, ${(100 * used) / peak}%)`;
      return part;
    });
    return make("div.day", { title: `${day}: ${tokens(its).toLocaleString("en")} tokens` }, ...parts);
  });
  const legend = agents.flatMap((agent) => [make(`span.key.${series(agent)}`), agent]);
  const axis = (left, ...right) => make("div.axis.quiet", {}, make("span", {}, left), make("span", {}, ...right));
  return make(
    "figure.card",
    {},
    axis(`Up to ${short(peak)} a day`, ...legend),
    make("div.chart", { role: "img", ariaLabel: `Tokens by day, up to ${short(peak)}` }, ...columns),
    axis(days[0], days.at(-1)),
  );
}

function table(heading, groups, name, priced) {
  const line = (cell, title, ...texts) => make("tr", { title }, ...texts.map((text) => text && make(cell, {}, text)));
  const lines = [...groups]
    .sort(([, a], [, b]) => tokens(b) - tokens(a))
    .map(([key, rows]) => line("td", key ?? "", name(key), short(tokens(rows)), priced && cost(rows)));
  return make("div.card", {}, make("table", {}, line("th", "", heading, "Tokens", priced && "Cost"), ...lines));
}

byId("period").onchange = draw;
