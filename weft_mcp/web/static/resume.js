// Resuming a run. The button works only once the preview of those very options is on show, and for that very code.

import { call } from "./api.js";
import { debounced, el, onSubmit, problem, toast, turns } from "./dom.js";
import { keepFields } from "./drafts.js";
import { refresh } from "./live.js";

const MOST_LISTED = 200;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const dollars = (usd) => `$${usd > 0 && usd < 0.1 ? usd.toFixed(4) : usd.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`;

function described({ reused, rerun, waiting = [], undecided = [], undecided_usd: usd = 0, replaceable = [], error }) {
  const last = rerun.reduce((sum, step) => sum + (step.last_usd ?? 0), 0);
  const item = (step) => el("li", {}, el("code", {}, step.step), `: ${step.why}`, step.last_usd ? ` (${dollars(step.last_usd)} last time)` : "");
  return [
    el("b", {}, `${counted(reused.length, "step")} reused, ${rerun.length.toLocaleString("en")} to run`, last ? `, which cost ${dollars(last)} last time` : ""),
    rerun.length > 0 && el("ul", { tabindex: 0 }, ...rerun.slice(0, MOST_LISTED).map(item), rerun.length > MOST_LISTED && el("li", {}, "and more")),
    waiting.length > 0 && el("p", {}, `${counted(waiting.length, "step")} will go on waiting.`),
    undecided.length > 0 && el("p", {}, `${counted(undecided.length, "later step")}${usd ? ` (${dollars(usd)} last time)` : ""} may have to run too. Each is reused only if the workflow asks for it unchanged.`),
    replaceable.length > 0 && el("p", { class: "is-waiting" }, "These patches have landed. If a new one replaces one of them, its changes to these files are undone:"),
    replaceable.length > 0 && el("ul", { tabindex: 0 }, ...replaceable.map(({ patch, files }) => el("li", {}, el("code", {}, patch), `: ${files.join(", ")}`))),
    error && el("p", { class: "is-failed" }, error),
    el("small", {}, "This is exact up to each lane's first step that has to run or wait. Nothing has been changed."),
  ].filter(Boolean);
}

export function resume(dialog) {
  const form = dialog.querySelector("form");
  const [preview, button] = [form.querySelector(".preview"), form.querySelector(".primary")];
  const [path, turn] = [`/api/runs/${dialog.dataset.run}/resume`, turns()];
  const { rerun, budget, retry_failed: retry, reuse, fork } = form.elements;
  const options = () => ({
    rerun: rerun.value.split("\n").map((glob) => glob.trim()).filter(Boolean),
    budget: budget.value.trim() || null,
    retry_failed: retry.checked,
    reuse: reuse.checked ? "key" : "content",
  });
  let previewed;
  keepFields(form, `resume:${dialog.dataset.run}`);

  async function look(isLatest) {
    const reply = await call("POST", path, { ...options(), dry_run: true }).catch((error) => error);
    if (!isLatest()) return;
    button.disabled = reply instanceof Error;
    previewed = reply.previewed;
    preview.replaceChildren(...(button.disabled ? [problem(reply)] : described(reply)));
  }
  function outdated(then) {
    button.disabled = true;
    preview.replaceChildren(el("p", { class: "muted" }, "Working out what would run again…"));
    then(turn());
  }
  const soon = debounced(look, 400);
  dialog.addEventListener("opened", () => outdated(look));
  form.addEventListener("input", ({ target }) => target === fork || outdated(soon));

  onSubmit(form, async () => {
    const reply = await call("POST", path, { ...options(), fork: fork.checked, previewed }).catch((error) => {
      if (error.problems?.some((each) => each.path[0] === "previewed")) outdated(look);
      throw error;
    });
    dialog.close();
    form.reset();
    if (reply.run_id !== dialog.dataset.run) return location.assign(`/runs/${reply.run_id}`);
    toast("The run is resumed.");
    await refresh();
  });
}
