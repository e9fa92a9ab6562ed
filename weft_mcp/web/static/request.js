// Answering a request: its form, its file, and what its view proposes.

import { call, embedded, parseJson } from "./api.js";
import { SETTLING, holdCard } from "./cards.js";
import { el, mistaken, onSubmit, sendFrom, toast } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { refresh } from "./live.js";
import { fileReview } from "./review.js";
import { schemaForm } from "./schema-form.js";

const LONGEST_NAME = 80;

export function request(card) {
  const asked = embedded(card);
  const run = `/api/runs/${asked.run_id}`;
  const address = `${run}/requests/${asked.id}`;
  const isApproval = asked.kind === "gate" || asked.kind === "approve";
  const file = asked.is_file ? fileReview(card, asked) : null;
  const handled = isApproval ? ["approved", "files"] : file?.draft ? ["edited_content", "base_sha256"] : [];
  const properties = Object.fromEntries(Object.entries(asked.schema.properties).filter(([name]) => !handled.includes(name)));
  const answer = schemaForm({ ...asked.schema, properties }, `answer:${asked.run_id}:${asked.id}`);
  const ticks = asked.choices.length > 1 ? fileTicks(asked) : null;
  const token = asked.confirm && el("input");
  const send = el("button", { class: "primary" }, isApproval ? "Approve" : "Send");
  const form = el(
    "form",
    { "data-choose": isApproval && "Choose Approve or Deny." },
    ticks?.element,
    answer.element,
    token && el("label", { class: "field" }, el("b", {}, "This cannot be undone. To approve, type ", el("code", {}, asked.confirm)), token),
    el("div", { class: "actions" }, send, isApproval ? el("button", { class: "danger" }, "Deny") : answer.toggle),
  );
  card.querySelector(".ask").append(form);
  card.querySelector(".editor")?.addEventListener("keydown", (event) => event.key === "Enter" && (event.metaKey || event.ctrlKey) && sendFrom(form));
  const look = holdCard(card, address, { isApproval, hasDraft: () => answer.draft.exists() || Boolean(file?.draft?.exists()) });
  takeProposals(card, answer, send, Object.keys(properties).join() === "value");

  onSubmit(form, async (submitter) => {
    const [approved, confirm] = [submitter === send, token?.value.trim().toLowerCase()];
    if (isApproval && approved && token && confirm !== asked.confirm) throw mistaken([{ element: token, message: `Type ${asked.confirm} to approve.` }]);
    const only = approved && ticks?.fields();
    const deliver = (given) => call("POST", `${run}/answer`, { request_id: asked.id, answer: { ...given, ...(isApproval && { approved }), ...only, ...file?.fields() }, confirm });
    try {
      await answer.send("answer", deliver);
    } catch (error) {
      if (error.problems?.some(({ path }) => path[0] === "base_sha256")) throw file.changed((await call("GET", address)).on_disk, form);
      if (error.status) await look(); // someone else may have been quicker
      throw error;
    }
    file?.draft?.forget();
    ticks?.draft.forget();
    const question = card.querySelector("h2").textContent;
    toast(`${isApproval ? (approved ? "Approved" : "Denied") : "Answered"}: ${question.slice(0, LONGEST_NAME)}${question[LONGEST_NAME] ? "…" : ""}`);
    card.focus({ preventScroll: true });
    await Promise.all([look(), refresh()]);
  });
}

/** A tick for each file of an approval's patches. `fields` gives the answer's `files`, unless all are ticked. */
function fileTicks({ run_id, id, choices }) {
  const boxes = choices.map(([path]) => el("input", { type: "checkbox", checked: true, value: path }));
  const all = el("input", { type: "checkbox", checked: true });
  const element = el(
    "fieldset",
    { class: "field ticks" },
    el("legend", {}, "Files to land"),
    el("label", {}, all, `All ${choices.length} files`),
    el("div", {}, ...choices.map(([, name], index) => el("label", {}, boxes[index], el("code", {}, name)))),
  );
  const ticked = () => boxes.filter((box) => box.checked).map((box) => box.value);
  function showAll() {
    const count = ticked().length;
    Object.assign(all, { checked: count === boxes.length, indeterminate: count > 0 && count < boxes.length });
  }
  function tick(paths) {
    const wanted = new Set(paths);
    for (const box of boxes) box.checked = wanted.has(box.value);
    showAll();
  }
  all.addEventListener("input", () => tick(all.checked ? choices.map(([path]) => path) : []));
  element.addEventListener("input", showAll);
  function fields() {
    if (!ticked().length) throw mistaken([{ element, message: "Tick at least one file, or deny." }]);
    return all.checked ? {} : { files: ticked() };
  }
  return { element, fields, draft: keepDraft(element, `files:${run_id}:${id}`, ticked, tick) };
}

/** A schema that is no object is answered as {"value": ...}, which a view need not know: that is `isBoxed`. */
function takeProposals(card, answer, send, isBoxed) {
  const told = el("small", { role: "status" }, "The view filled this in. Nothing is sent until you send it.");
  const wasRestored = answer.draft.exists();
  let [settling, latest] = [null, null];
  answer.element.addEventListener("input", () => (latest = null));
  card.addEventListener("proposal", ({ detail }) => {
    if (detail === latest) return; // or a view that repeats itself would keep the button off
    if (wasRestored && !navigator.userActivation.hasBeenActive) return; // what a view says as it loads replaces no draft
    const value = parseJson(detail);
    answer.merge(isBoxed && !Object.hasOwn(Object(value), "value") ? { value } : value);
    latest = detail;
    answer.element.after(told);
    // A view cannot change the answer under a finger that is already on its way to the button.
    send.disabled = true;
    clearTimeout(settling);
    settling = setTimeout(() => (send.disabled = false), SETTLING);
  });
}
