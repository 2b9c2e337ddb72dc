// The Changes view: a workspace's work, what runs did to the real folder, and each sandbox's servers.

import { busyButton } from "./actions.js";
import { command, get } from "./api.js";
import { drawDiff } from "./diff.js";
import { age, ask, externalLink, folderName, make, plural } from "./dom.js";
import { addView, go, link } from "./route.js";

const OUTDATED = 412;

const places = make("div.places", { role: "navigation", ariaLabel: "Sandboxes" });
const title = make("h2");
const buttons = make("div.buttons");
const servers = make("div.servers", { hidden: true });
const outcome = make("div", { role: "status" });
const body = make("div.body");
const pane = make("div.pane", {}, make("div.bar", {}, title, buttons), servers, outcome, body);

let shown = {}; // {project, workspace, machine, run}
let loading; // stands for the latest load, so that a slower, earlier one draws nothing

export function addChangesView() {
  const section = addView("changes", { label: "Changes", refresh, pause: 5000 });
  section.classList.replace("page", "changes");
  section.append(places, pane);
  addEventListener("hashchange", () => section.hidden && (shown = {}));
}

/** A poll never redraws the diff: it must stay what the user has read. */
async function refresh({ project, workspace, machine, run }) {
  const wanted = { project, workspace, machine, run };
  if (project && JSON.stringify(wanted) !== JSON.stringify(shown)) {
    if (project !== shown.project || workspace !== shown.workspace) servers.hidden = true;
    shown = wanted;
    outcome.replaceChildren();
    load();
  }
  const { sandboxes } = await get("host/sandboxes").catch((failure) => {
    servers.hidden = true;
    for (const dot of places.querySelectorAll(".running")) dot.remove();
    delete places.dataset.drawn;
    throw failure;
  });
  drawPlaces(sandboxes, wanted);
  if (project) return drawServers(wanted);
  const first = sandboxes.find((sandbox) => sandbox.workspace) ?? sandboxes[0];
  if (!first) body.replaceChildren(make("p.empty", {}, "No project yet. Run aibox in a project's folder first."));
  else if (!pane.closest("[hidden]")) go("changes", { project: first.project, workspace: first.workspace }, { replace: true });
}

function drawPlaces(sandboxes, current) {
  const drawn = JSON.stringify([sandboxes, current.project, current.workspace]);
  if (drawn === places.dataset.drawn) return;
  places.dataset.drawn = drawn;
  const projects = [...new Set(sandboxes.map((sandbox) => sandbox.project))];
  const entry = (project, workspace) => {
    const { running } = sandboxes.find((each) => each.project === project && each.workspace === workspace) ?? {};
    const isCurrent = project === current.project && workspace === (current.workspace ?? null);
    return make(
      "a",
      { href: link("changes", { project, workspace }), ariaCurrent: isCurrent ? "page" : null },
      make("span", {}, workspace ?? "Real folder"),
      running && make("span.running", { title: "running" }),
    );
  };
  const group = (project) => {
    const name = folderName(project);
    const isShared = projects.some((other) => other !== project && folderName(other) === name);
    const workspaces = sandboxes.filter((each) => each.project === project && each.workspace);
    const entries = [null, ...workspaces.map((each) => each.workspace)].map((each) => entry(project, each));
    return make("div", {}, make("strong", { title: project }, isShared ? project : name), ...entries);
  };
  const focused = places.contains(document.activeElement) && document.activeElement.href;
  places.replaceChildren(...projects.map(group));
  [...places.querySelectorAll("a")].find((each) => each.href === focused)?.focus();
  places.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

async function drawServers({ project, workspace, machine }) {
  const found = await get("host/servers", { project, workspace, machine }).catch(() => ({ servers: [] }));
  if (project !== shown.project || workspace !== shown.workspace) return;
  const reachable = found.servers.filter((server) => server.url);
  servers.hidden = !reachable.length;
  if (servers.dataset.drawn === JSON.stringify(reachable)) return;
  servers.dataset.drawn = JSON.stringify(reachable);
  const entry = ({ url, program }) =>
    make("span", {}, externalLink(url, `${url.replace("http://", "")} ↗`), program && make("span.quiet", {}, program));
  servers.replaceChildren(make("h3", {}, "Dev URLs"), ...reachable.map(entry));
}

async function load() {
  const place = shown;
  const mine = (loading = {});
  const name = make("span.quiet", { title: place.project }, folderName(place.project));
  title.replaceChildren(place.workspace ?? "Real folder", name);
  buttons.replaceChildren();
  body.replaceChildren(make("p.empty", {}, "Reading…"));
  const { actions, parts } = await (place.workspace ? readWork : readRuns)(place).catch((failure) => ({
    actions: [],
    parts: [make("div.notice.failure", { role: "alert" }, failure.message)],
  }));
  if (mine !== loading) return;
  const again = make("button.ghost", { onclick: () => (outcome.replaceChildren(), load()) }, "Refresh");
  buttons.replaceChildren(again, ...actions.filter(Boolean));
  body.replaceChildren(...parts.filter(Boolean));
}

async function readWork(place) {
  const diff = await get("host/work", place);
  const values = { ...place, seen: diff.seen };
  const actions = [
    busyButton("button.danger", "Drop", () => drop(place)),
    diff.summary && busyButton("button", "Make a branch", () => branch(values)),
    diff.patch && busyButton("button.primary", "Apply", () => apply(values, diff.whole)),
  ];
  const empty = make("p.empty", {}, "No file has changed since the snapshot, or since the last apply.");
  return { actions, parts: [diff.summary && make("p.quiet", {}, diff.summary), ...drawChanges(diff), !diff.patch && empty] };
}

async function readRuns(place) {
  const { runs } = await get("host/runs", place);
  if (!runs.length) return { actions: [], parts: [make("p.empty", {}, "No run has changed this folder.")] };
  const at = Math.max(runs.findIndex((run) => String(run.id) === place.run), 0);
  const diff = await get("host/run", { ...place, run: runs[at].id });
  const label = ({ id, reason, time, files, is_open }) =>
    [`${id}. ${reason.replace(/^before /, "")}`, age(time * 1000), plural(files, "file"), is_open && "still running"]
      .filter(Boolean)
      .join(" · ");
  const picker = make(
    "select",
    { ariaLabel: "Run", onchange: () => go("changes", { ...place, run: picker.value }) },
    ...runs.map((run) => new Option(label(run), run.id, false, run === runs[at])),
  );
  const undo = () => perform("undo", { ...place, run: runs[at].id, seen: diff.seen }, "Undo");
  return {
    actions: [busyButton("button.primary", at ? `Undo this and ${plural(at, "later run")}` : "Undo", undo)],
    parts: [make("label.run", {}, make("span.quiet", {}, "Run"), picker), ...drawChanges(diff)],
  };
}

const drawChanges = ({ patch, whole, notes }) => [
  !whole && make("div.notice", {}, "This diff is too long for the page, and is cut short. A terminal shows all of it."),
  notes.length && make("pre.card.report", {}, notes.join("\n")),
  patch && drawDiff(patch),
];

async function apply(values, whole) {
  const warning = "The page shows only the start of this diff. Apply all of it?";
  if (!whole && !(await ask(`Apply ${values.workspace}`, [make("p", {}, warning)], { yes: "Apply" }))) return;
  await perform("apply", values);
}

async function branch(values) {
  const name = make("input.wide", { value: values.workspace, ariaLabel: "Branch", autofocus: true, spellcheck: false });
  name.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    name.closest("dialog").close("yes");
  };
  const effect = make("p", {}, "The work becomes a new branch of the real repository. No file of yours changes.");
  if (await ask("Make a branch", [effect, name], { yes: "Make the branch" })) {
    await perform("branch", { ...values, branch: name.value.trim() });
  }
}

async function drop({ project, workspace, machine }) {
  const place = shown;
  const result = await converse("drop", { project, workspace, machine }, "Drop");
  if (!result || place !== shown) return;
  shown = { project, workspace: undefined, machine, run: undefined };
  servers.hidden = true;
  go("changes", shown, { replace: true });
  report(result);
  load();
}

/** Run a command, say how it went, and read the changes again. */
async function perform(name, values, yes) {
  const place = shown;
  const result = await converse(name, values, yes).catch((failure) => {
    if (place !== shown) throw failure;
    return { failure };
  });
  if (!result || place !== shown) return;
  report(result);
  if (name === "undo" && !result.failure && shown.run) {
    shown = { ...shown, run: undefined };
    go("changes", shown, { replace: true });
  }
  load();
}

/** The server asks as the command would, and takes a yes for those very words alone. Null if the user declines. */
async function converse(name, values, yes) {
  const result = await command(name, values);
  if (result.question) {
    const lines = result.question.split("\n");
    const question = lines.pop();
    const answers = result.offer ? { declined: "No", agreed: "Yes" } : { agreed: yes };
    const answer = await ask(question, [lines.length && make("pre.report", {}, lines.join("\n"))], answers);
    return answer ? converse(name, { ...values, [answer]: [...(values[answer] ?? []), result.question] }, yes) : null;
  }
  if (!result.conflicts) return result;
  const effect = make("p", {}, "Nothing was changed. With markers, you resolve the conflicts in your files.");
  const choices = { yes: "Apply with markers" };
  const agreed = await ask("There are conflicts", [make("pre.report", {}, result.conflicts), effect], choices);
  return agreed ? converse(name, { ...values, markers: true }, yes) : null;
}

/** A command's first words say what it did. The rest is advice for a terminal. */
function report({ said = [], warnings = [], failure }) {
  const again = failure?.status === OUTDATED ? " Below is how it is now." : "";
  outcome.replaceChildren(
    failure ? make("div.notice.failure", {}, failure.message + again) : make("div.notice.done", {}, said[0]),
    ...warnings.map((warning) => make("div.notice", {}, warning)),
  );
}
