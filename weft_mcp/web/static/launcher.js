// Cmd-K: launch a workflow, or go to a page or a run.

import { call } from "./api.js";
import { el, turns } from "./dom.js";
import { launch } from "./launch.js";

const dialog = document.getElementById("launcher");
const [finder, chosen] = dialog.children;
const [search, list] = [finder.querySelector("input"), finder.querySelector("ul")];
const turn = turns();
let [workflows, found, selected, finding] = [null, [], 0, null];

function select(index) {
  selected = (index + found.length) % found.length || 0;
  [...list.children].forEach((item, place) => (item.ariaSelected = String(place === selected && found.length > 0)));
  search.setAttribute("aria-activedescendant", `found-${selected}`);
  list.children[selected]?.scrollIntoView({ block: "nearest" });
}

async function choose(workflow) {
  const content = el("div", { class: "stack" }, el("div", {}, el("h2", {}, `Launch ${workflow.name}`), el("p", { class: "muted" }, workflow.summary)));
  chosen.replaceChildren(content);
  [finder.hidden, chosen.hidden] = [true, false];
  await launch(content, workflow.name);
  content.querySelector("input, textarea, select:not(:has(+ .field > textarea))")?.focus(); // not the kind, if text is on offer
}

/** "fix tests" is typed for `fix-tests` and for `fix_tests`. */
const spaced = (text) => text.toLowerCase().replace(/[\s_-]+/g, " ").trim();

async function entries(text) {
  const typed = spaced(text);
  const fits = (...texts) => typed.split(" ").every((word) => spaced(texts.join(" ")).includes(word));
  const [listed, { runs }] = await Promise.all([workflows, call("GET", `/api/runs?${new URLSearchParams({ q: text, limit: 6 })}`)]);
  const go = (address) => () => location.assign(address);
  const rank = ({ name }) => (spaced(name) === typed ? 0 : spaced(name).startsWith(typed) ? 1 : fits(name) ? 2 : 3);
  return [
    ...listed.workflows.filter((each) => fits(each.name, each.summary)).map((each) => ({ kind: "launch", name: each.name, about: each.summary.replaceAll("`", ""), act: () => choose(each) })),
    ...[...document.querySelectorAll("#sections a")].filter((link) => fits(link.dataset.label)).map((link) => ({ kind: "page", name: link.dataset.label, act: go(link.href) })),
  ]
    .sort((a, b) => rank(a) - rank(b))
    .concat(runs.map((run) => ({ kind: "run", name: run.workflow ?? run.run_id, about: `${run.run_id}, ${run.status}`, act: go(`/runs/${run.run_id}`) })));
}

async function find() {
  const isLatest = turn();
  let nothing = "Nothing matches.";
  const fresh = await entries(search.value.trim()).catch((error) => ((nothing = error.message), []));
  if (!isLatest()) return;
  found = fresh;
  const row = ({ kind, name, about, act }, index) =>
    el("li", { id: `found-${index}`, role: "option", onclick: act }, el("b", {}, name), el("small", {}, about), el("span", { class: "tag" }, kind));
  list.replaceChildren(...(found.length ? found.map(row) : [el("li", { class: "muted" }, nothing)]));
  select(0);
}

export function launcher() {
  dialog.addEventListener("opened", () => {
    [finder.hidden, chosen.hidden, search.value] = [false, true, ""];
    search.focus();
    workflows = call("GET", "/api/workflows");
    finding = find();
  });
  search.addEventListener("input", () => (finding = find()));
  search.addEventListener("keydown", async (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    await finding; // Enter means the first result for what is typed, however quickly that was
    if (step) select(selected + step);
    else found[selected]?.act();
  });
}
