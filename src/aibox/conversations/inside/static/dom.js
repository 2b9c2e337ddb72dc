// Elements, dialogs and formatting. Text enters the page as text nodes. The only markup is the server's Markdown.

export const byId = (id) => document.getElementById(id);

/** `make("p.quiet", {title}, child, ...)`. Children that are false, null or empty are left out. */
export function make(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** Make `parent` hold `children`, moving as few as it can, since a moved element loses the focus. */
export function arrange(parent, children) {
  const focused = document.activeElement;
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

export function notice(element, text) {
  if (element.textContent !== text) element.textContent = text;
  element.hidden = !text;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** The form in which texts are compared, as in search.py. */
export const fold = (text) =>
  text.toUpperCase().toLowerCase().replaceAll("ς", "σ").replaceAll("i\u0307", "i").normalize();

export const folderName = (path) => path?.split("/").findLast(Boolean) ?? "no project";

/** Each path's folder name, with as many of its parents as it takes to tell it from the others. */
export function shortNames(paths) {
  const ends = (path) => path.split("/").map((_, at, parts) => parts.slice(-at - 1).join("/"));
  const uses = new Map();
  for (const end of paths.flatMap(ends)) uses.set(end, (uses.get(end) ?? 0) + 1);
  return new Map(paths.map((path) => [path, ends(path).find((end) => end && uses.get(end) === 1) ?? path]));
}

export function age(time) {
  const seconds = (Date.now() - time) / 1000;
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= length) return `${Math.floor(seconds / length)}${unit} ago`;
  }
  return "just now";
}

export const isLive = (row) => row.state === "working" || row.state === "waiting";

export const externalLink = (href, label) => make("a", { href, target: "_blank", rel: "noreferrer" }, label);

/** Show a dialog. Resolves to the key of the chosen one of `choices` ({key: label}), or to "" on Cancel. */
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

let toastTimer;

export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 4000);
}
