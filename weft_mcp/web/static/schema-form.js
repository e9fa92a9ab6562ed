// The fields of an object's schema, with JSON as the way to say what they cannot.

import { changed, clearErrors, el, mistaken, showError, toast } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { blame, fields, holds, isObject, shownBy } from "./fields.js";
import { json } from "./inputs.js";

const merged = (old, fresh) =>
  isObject(old) && isObject(fresh) ? { ...old, ...Object.fromEntries(Object.entries(fresh).map(([name, value]) => [name, merged(old[name], value)])) } : fresh;

/** What is sent is always what is on show. Until then it is kept as the draft `name`. */
export function schemaForm(schema, name) {
  const [plain, raw] = [fields(schema, schema), json()];
  const element = el("div", { class: "input field" });
  const toggle = el("button", { type: "button", class: "quiet", onclick: change, hidden: !Object.keys(schema.properties).length });
  const shape = JSON.stringify(schema);
  let shown;
  raw.element.ariaLabel = "JSON";

  function show(next) {
    shown = next;
    element.replaceChildren(...(toggle.hidden && next === plain ? [] : [next.element]));
    toggle.textContent = next === plain ? "Edit as JSON" : "Edit as a form";
  }
  const given = () => shown.get({ mistakes: [] }) ?? {};

  /** Shows `value`: in the fields if they have a place for all of it, and otherwise as JSON. */
  function set(value) {
    plain.set(value);
    raw.set(value);
    show(holds(shownBy(plain), value) ? plain : raw);
  }

  /** Fills in what `value` names, and leaves the rest as it was typed. */
  function merge(value) {
    const both = merged(given(), value);
    if (shown === plain) plain.merge(value);
    if (shown === raw || !holds(shownBy(plain), value)) set(both);
    changed(element);
  }

  function change() {
    const reading = { mistakes: [], whole: true };
    const value = shown.get(reading) ?? {};
    const mistakes = reading.mistakes.filter(({ missing }) => !missing);
    clearErrors(toggle.form);
    if (mistakes.length) return showError(toggle.form, mistaken(mistakes));
    if (shown === plain) {
      raw.set(value);
      show(raw);
    } else {
      set(value);
      if (shown === raw) toast("The form has no place for some of this.");
    }
    changed(element);
  }

  /** Gives the value to `deliver`, which sends it as the body's `field`. An error names the fields that it is about. */
  async function send(field, deliver) {
    const mistakes = [];
    const value = shown.get({ mistakes }) ?? {};
    if (mistakes.length) throw mistaken(mistakes);
    if (!isObject(value)) throw mistaken([{ element: raw.element, message: "Write an object, in { and }." }]);
    const reply = await deliver(value).catch((error) => {
      const own = error.problems?.filter(({ path }) => path[0] === field).map(({ path, message }) => ({ path: path.slice(1), message }));
      throw own?.length ? Object.assign(error, { mistakes: blame(shown, own) }) : error;
    });
    draft.forget();
    return reply;
  }

  function restore(kept) {
    if (kept.shape !== shape) return set(kept.value); // the workflow has been edited since
    show(kept.isRaw ? raw : plain);
    shown.restore(kept.state);
  }
  show(plain);
  const draft = keepDraft(element, name, () => ({ shape, isRaw: shown === raw, state: shown.save(), value: given() }), restore);
  return { element, toggle, draft, merge, send };
}
