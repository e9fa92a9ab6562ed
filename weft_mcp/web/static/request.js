// Answering a request: its form, its editable file, and what its view proposes.

import { call, embedded, parseJson } from "./api.js";
import { el, onSubmit, toast } from "./dom.js";
import { refresh } from "./live.js";
import { schemaForm } from "./schema-form.js";

// A view cannot change the answer under a finger that is already on its way to the button.
const SETTLING = 600;

export function request(card) {
  const asked = embedded(card);
  const approval = asked.kind === "gate" || asked.kind === "approve";
  const editor = asked.file === null ? null : fileEditor(card, asked);
  const handled = approval ? ["approved"] : editor ? ["edited_content", "base_sha256"] : [];
  const properties = Object.fromEntries(Object.entries(asked.schema.properties).filter(([name]) => !handled.includes(name)));
  const answer = schemaForm({ ...asked.schema, properties });
  const token = asked.confirm && el("input", { autocomplete: "off" });
  const send = el("button", { class: "primary" }, approval ? "Approve" : "Send");
  const deny = approval && el("button", { class: "danger" }, "Deny");
  const form = el(
    "form",
    {},
    answer.element,
    token && el("label", { class: "field" }, el("b", {}, "This cannot be undone. To approve, type ", el("code", {}, asked.confirm)), token),
    el("div", { class: "actions" }, send, deny, !approval && answer.toggle),
  );
  card.querySelector(".ask").append(form);
  card.addEventListener("input", () => (card.dataset.dirty = ""));

  onSubmit(form, async (submitter) => {
    const given = { ...answer.get(), ...(approval && { approved: submitter === send }), ...editor?.fields() };
    card.dataset.dirty = ""; // it leaves the queue for a moment if its run has to be woken
    try {
      await call("POST", `/api/runs/${asked.run_id}/answer`, { request_id: asked.id, answer: given, confirm: token?.value.trim().toLowerCase() });
    } catch (error) {
      throw editor?.explain(error, form) ?? error;
    }
    editor?.forget();
    delete card.dataset.dirty;
    toast(approval ? (given.approved ? "Approved." : "Denied.") : "The answer is sent.");
    const next = card.nextElementSibling ?? card.previousElementSibling;
    await refresh();
    (next?.isConnected ? next : document.getElementById("main")).focus({ preventScroll: true });
  });

  const told = el("small", { role: "status" });
  let [settling, latest] = [null, null];
  form.addEventListener("input", () => (latest = null));
  card.addEventListener("proposal", ({ detail }) => {
    if (detail === latest) return; // or a view that repeats itself would keep the button off
    const value = parseJson((latest = detail));
    // A schema that is no object is answered as {"value": ...}, which a view need not know.
    const boxed = Object.keys(properties).join() === "value" && !Object.hasOwn(Object(value), "value");
    answer.set(boxed ? { value } : value);
    told.textContent = "The view filled this in. Nothing is sent until you send it.";
    answer.element.after(told);
    send.disabled = true;
    clearTimeout(settling);
    settling = setTimeout(() => (send.disabled = false), SETTLING);
  });
}

function fileEditor(card, asked) {
  const area = card.querySelector(".editor");
  const key = `weft-draft:${asked.run_id}:${asked.id}`;
  area.value = asked.file;
  const opened = area.value;
  area.value = sessionStorage.getItem(key) ?? opened;
  area.addEventListener("input", () => sessionStorage.setItem(key, area.value));
  area.addEventListener("keydown", (event) => event.key === "Enter" && (event.metaKey || event.ctrlKey) && card.querySelector("form .primary").click());
  if (area.value !== opened) card.dataset.dirty = "";
  const merged = el("input", { type: "checkbox" });
  const offer = el("label", { class: "check" }, merged, "I have merged those changes into my draft: replace the file");

  return {
    fields: () => area.value !== opened && { edited_content: withEndings(area.value, asked.file), ...(merged.checked && { base_sha256: merged.value }) },
    forget: () => sessionStorage.removeItem(key),
    explain(error, form) {
      const stale = error.message.match(/^(.*) Merge it with .*"base_sha256": "(\w+)"/s);
      if (!stale) return error;
      [merged.value, merged.checked] = [stale[2], false];
      form.querySelector(".actions").before(offer);
      return new Error(`${stale[1]} It is also still in the editor.`);
    },
  };
}

/** A textarea makes every line end in LF. Lines that are as they were get their own ending back, new ones the usual. */
function withEndings(edited, original) {
  if (!original.includes("\r")) return edited;
  const endings = new Map();
  const counts = { "\r\n": 0, "\n": 0, "\r": 0 };
  for (const [, line, ending] of original.matchAll(/([^\r\n]*)(\r\n|\r|\n|$)/g)) {
    if (!ending) continue;
    if (!endings.has(line)) endings.set(line, []);
    endings.get(line).push(ending);
    counts[ending] += 1;
  }
  const usual = Object.keys(counts).sort((a, b) => counts[b] - counts[a])[0];
  const lines = edited.split("\n");
  return lines.map((line, index) => (index === lines.length - 1 ? line : line + (endings.get(line)?.shift() ?? usual))).join("");
}
