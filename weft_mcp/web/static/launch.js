// A workflow's input form, to launch it now or on a schedule.

import { call } from "./api.js";
import { el, onSubmit, problem, toast, turns } from "./dom.js";
import { keepFields } from "./drafts.js";
import { refresh } from "./live.js";
import { schemaForm } from "./schema-form.js";

/** Draws the form into `holder`, or why there is none. */
async function inputForm(holder, name, purpose, isLatest = () => true) {
  holder.replaceChildren(el("p", { class: "muted" }, "Loading the workflow…"));
  try {
    const input = schemaForm((await call("GET", `/api/workflows/${encodeURIComponent(name)}`)).input, `${purpose}:${name}`);
    if (isLatest()) holder.replaceChildren(input.element);
    return input;
  } catch (error) {
    if (isLatest()) holder.replaceChildren(problem(error));
  }
}

export async function launch(container, name = decodeURIComponent(container.dataset.workflow)) {
  const holder = container.appendChild(el("div"));
  const input = await inputForm(holder, name, "launch");
  if (!input) return;
  const budget = el("input", { name: "budget", placeholder: "The default" });
  const branch = el("input", { name: "on_branch", placeholder: "The name of a new branch" });
  const worker = el("input", { name: "worker", placeholder: "This machine" });
  const form = el(
    "form",
    {},
    input.element,
    el("label", { class: "field" }, el("b", {}, "Budget"), budget, el("small", {}, "For the whole run, such as $5 or 500k.")),
    el("label", { class: "field" }, el("b", {}, "Own checkout"), branch, el("small", {}, "If named, the run works there from your last commit, and not in your files.")),
    el("label", { class: "field" }, el("b", {}, "Workers"), worker, el("small", {}, "An entry under workers in your config, to run agents, commands and checks there.")),
    el("div", { class: "actions" }, el("button", { class: "primary" }, "Launch"), input.toggle),
  );
  holder.replaceWith(form);
  const draft = keepFields(form, `launch:${name}`);
  let started;
  onSubmit(form, async () => {
    // A second click, while the next page loads, must not pay for a second run.
    started ??= await input.send("input", (given) => call("POST", "/api/runs", { name, input: given, budget: budget.value.trim() || null, on_branch: branch.value.trim() || null, worker: worker.value.trim() || null }));
    draft.forget();
    location.assign(`/runs/${started.run_id}`);
  });
  addEventListener("pageshow", () => (started = undefined));
}

export function schedule(dialog) {
  const form = dialog.querySelector("form");
  const { workflow, cron, tz, budget, on_branch } = form.elements;
  const [holder, turn] = [form.querySelector(".input"), turns()];
  let loading;
  workflow.required = true;
  keepFields(form, "schedule");
  const choose = () => workflow.value && (loading = inputForm(holder, workflow.value, "schedule", turn()));
  workflow.addEventListener("change", choose);
  dialog.addEventListener("opened", choose);
  onSubmit(form, async () => {
    const [zone, ceiling, branch] = [tz, budget, on_branch].map((field) => field.value.trim() || null);
    const add = (input) => call("POST", "/api/schedules", { workflow: workflow.value, cron: cron.value, tz: zone, budget: ceiling, on_branch: branch, input });
    await ((await loading)?.send("input", add) ?? add());
    dialog.close();
    form.reset();
    holder.replaceChildren();
    toast("The schedule is added.");
    await refresh();
  });
}
