// Elements and wording. Text only ever enters the page as text nodes, never as markup.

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

export const folderName = (path) => path?.split("/").findLast(Boolean) ?? "no project";

export function age(time) {
  const seconds = (Date.now() - time) / 1000;
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["m", 60]]) {
    if (seconds >= length) return `${Math.floor(seconds / length)}${unit} ago`;
  }
  return "just now";
}

export const isLive = (row) => row.state === "working" || row.state === "waiting";

export const outward = (href, label) => make("a", { href, target: "_blank", rel: "noreferrer" }, label);
