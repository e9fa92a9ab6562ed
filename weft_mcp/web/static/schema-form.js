// The fields of an object's schema, with JSON as the way to say what they cannot.

import { el, toast } from "./dom.js";
import { fields, holds, json } from "./fields.js";

/** What `get` gives is always what is on show. */
export function schemaForm(schema) {
  const [plain, raw] = [fields(schema, schema), json(true)];
  const element = el("div", { class: "input field" });
  const toggle = el("button", { type: "button", class: "quiet", onclick: change, hidden: !Object.keys(schema.properties).length });
  let shown;
  raw.element.ariaLabel = "JSON";

  function show(next) {
    shown = next;
    element.replaceChildren(...(toggle.hidden && next === plain ? [] : [next.element]));
    toggle.textContent = next === plain ? "Edit as JSON" : "Edit as a form";
  }
  function set(value) {
    plain.set(value);
    raw.set(value);
    show(holds(plain.get(), value) ? plain : raw);
  }
  function change() {
    try {
      const value = shown.get() ?? {};
      if (shown === plain) {
        raw.set(value);
        return show(raw);
      }
      set(value);
      if (shown === raw) throw new Error("The form has no place for some of this.");
    } catch (error) {
      toast(error.message);
    }
  }
  show(plain);
  return { element, toggle, get: () => shown.get(), set };
}
