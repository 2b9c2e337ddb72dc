// Questions and short notices.

import { byId, make } from "./dom.js";

/** Resolves to the key of the chosen one of `choices` ({key: label}), or to "" if there is none. */
export function ask(title, body, choices = {}) {
  const dialog = byId("dialog");
  const button = (kind, value, label) => make(kind, { onclick: () => dialog.close(value) }, label);
  const offered = Object.entries(choices).map(([key, label]) => button("button.primary", key, label));
  const leave = button("button", "", offered.length ? "Cancel" : "OK");
  dialog.replaceChildren(
    make("h2", { id: "dialog-title" }, title),
    ...body.filter(Boolean),
    make("div.buttons", {}, leave, ...offered),
  );
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

let fading;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (byId("toast").textContent = ""), 4000);
}
