// A workflow's input form, to launch it now or on a schedule.

import { call } from "./api.js";
import { el, onSubmit, problem, toast, turns } from "./dom.js";
import { refresh } from "./live.js";
import { schemaForm } from "./schema-form.js";

/** Draws the form into `holder`, or why there is none. */
async function inputForm(holder, name, isLatest = () => true) {
  holder.replaceChildren(el("p", { class: "muted" }, "Loading the workflow…"));
  try {
    const input = schemaForm((await call("GET", `/api/workflows/${encodeURIComponent(name)}`)).input);
    if (isLatest()) holder.replaceChildren(input.element);
    return input;
  } catch (error) {
    if (isLatest()) holder.replaceChildren(problem(error));
  }
}

export async function launch(container, name = decodeURIComponent(container.dataset.workflow)) {
  const holder = container.appendChild(el("div"));
  const input = await inputForm(holder, name);
  if (!input) return;
  const budget = el("input", { placeholder: "The default" });
  const form = el(
    "form",
    {},
    input.element,
    el("label", { class: "field" }, el("b", {}, "Budget"), budget, el("small", {}, "For the whole run, such as $5 or 500k.")),
    el("div", { class: "actions" }, el("button", { class: "primary" }, "Launch"), input.toggle),
  );
  holder.replaceWith(form);
  let started;
  onSubmit(form, async () => {
    // A second click, while the next page loads, must not pay for a second run.
    started ??= await call("POST", "/api/runs", { name, input: input.get(), budget: budget.value.trim() || null });
    location.assign(`/runs/${started.run_id}`);
  });
  addEventListener("pageshow", () => (started = undefined));
}

export function schedule(dialog) {
  const form = dialog.querySelector("form");
  const { workflow, cron, tz, budget } = form.elements;
  const [holder, turn] = [form.querySelector(".input"), turns()];
  let loading;
  workflow.required = true;
  workflow.addEventListener("change", () => workflow.value && (loading = inputForm(holder, workflow.value, turn())));
  onSubmit(form, async () => {
    const [zone, ceiling] = [tz, budget].map((field) => field.value.trim() || null);
    await call("POST", "/api/schedules", { workflow: workflow.value, cron: cron.value, tz: zone, budget: ceiling, input: (await loading)?.get() });
    dialog.close();
    form.reset();
    holder.replaceChildren();
    toast("The schedule is added.");
    await refresh();
  });
}
