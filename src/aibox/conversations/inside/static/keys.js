// Moving about by keyboard. Enter and Space open a row by themselves, since it is a <details>.

import { byId } from "./dom.js";
import { filter } from "./list.js";

const STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const query = byId("query");
  const elsewhere = byId("dialog").open || target.matches("select") || event.isComposing;
  if (elsewhere || event.ctrlKey || event.metaKey || event.altKey || !query.offsetParent) return;
  if (target === query && key.length === 1) return;
  const row = target.closest(".row");
  if (key in STEPS) {
    const stops = [query, ...document.querySelectorAll(".row > summary")];
    stops[stops.indexOf(row?.firstElementChild ?? query) + STEPS[key]]?.focus();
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
