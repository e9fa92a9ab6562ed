// What was typed and not yet sent. It lies in the tab's storage, under the name of what it is for.

import { parseJson } from "./api.js";
import { toast } from "./dom.js";

/** Gives `restore` the draft called `name`, if there is one, and stores what `save` gives at each input in `element`. */
export function keepDraft(element, name, save, restore) {
  const key = `weft-draft:${name}`;
  const kept = sessionStorage.getItem(key);
  if (kept !== null) restore(parseJson(kept));
  element.addEventListener("input", () => {
    try {
      sessionStorage.setItem(key, JSON.stringify(save()));
    } catch {
      toast("The browser has no room for this draft, so a reload would lose it.");
    }
  });
  return { exists: () => sessionStorage.getItem(key) !== null, forget: () => sessionStorage.removeItem(key) };
}

/** A draft of the named fields that someone has changed, until the form is reset. */
export function keepFields(form, name) {
  const property = (field) => (field.type === "checkbox" ? "checked" : "value");
  let typed = {};
  form.addEventListener("input", ({ target }) => {
    if (target.name && target.type !== "radio") typed[target.name] = target[property(target)];
  });
  function restore(kept) {
    typed = kept;
    for (const field of form.elements) if (Object.hasOwn(kept, field.name)) field[property(field)] = kept[field.name];
  }
  const draft = keepDraft(form, `fields:${name}`, () => typed, restore);
  form.addEventListener("reset", () => ((typed = {}), draft.forget()));
  return draft;
}
