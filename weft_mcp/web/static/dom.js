// Making elements and updating them in place. Text is only ever set as text.

export const FIELDS = "input, textarea, select";

export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  // Or after Back the browser fills fields in by their position, with what was typed for something else.
  if (element.matches(FIELDS)) element.setAttribute("autocomplete", "off");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

let made = 0;

export const uniqueId = (kind) => `${kind}-${++made}`;

/** Tells those who listen for typing, such as a draft, of a change that a button made. */
export const changed = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

/** Make `old` like `fresh`, keeping its nodes, and with them the focus, the scroll position and what was typed. */
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  (old.hasAttribute("data-grows") ? morphGrowing : morphChildren)(old, fresh);
}

/** No child with an id is moved or taken out. A new one goes last, and one that `fresh` lacks is marked `data-gone`. */
function morphGrowing(old, fresh) {
  const wanted = new Map([...fresh.children].map((child) => [child.id || child, child]));
  for (const child of [...old.children]) {
    if (!child.id) child.remove();
    else if (wanted.has(child.id)) morph(child, wanted.get(child.id));
    else child.setAttribute("data-gone", "");
    wanted.delete(child.id);
  }
  old.append(...wanted.values());
}

function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const named = new Map();
  const staying = new Set();
  for (const child of [...old.childNodes]) {
    if (child.id && wanted.has(child.id)) named.set(child.id, child);
    else if (child.matches?.("[data-own]")) staying.add(child); // a message that the server knows nothing of
    else if (child.id) child.remove();
  }
  // A frame that is moved loads again and a field loses the focus, so only new nodes are ever inserted.
  let place = old.firstChild;
  const advance = () => (place = place.nextSibling);
  for (const child of [...fresh.childNodes]) {
    const match = named.get(child.id);
    while (place && (staying.has(place) || (match && place !== match && !place.id))) {
      const passed = place;
      advance();
      if (!staying.has(passed)) passed.remove();
    }
    if (match) {
      if (match === place) advance();
      else old.insertBefore(match, place);
      morph(match, child);
    } else if (place && !place.id && !child.id && place.nodeName === child.nodeName) {
      morph(place, child);
      advance();
    } else old.insertBefore(child, place);
  }
  while (place) {
    const passed = place;
    advance();
    if (!staying.has(passed)) passed.remove();
  }
}

let toastTimer;

export function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), 4000);
}

export const problem = (error) => el("p", { class: "notice bad", role: "alert", "data-own": true }, error.message);

/** Run `work` on each submit of `form`, one at a time. What it throws is shown by `showError`. */
export function onSubmit(form, work) {
  form.addEventListener("submit", (event) => submitted(event, work));
}

export async function submitted(event, work) {
  const form = event.target;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  clearErrors(form);
  try {
    await work(event.submitter);
  } catch (error) {
    showError(form, error);
  } finally {
    form.ariaBusy = null;
  }
}

/** Send the form that `field` is in, from the keyboard. Where there are two ways to answer, a key chooses neither. */
export function sendFrom(field) {
  const form = field.closest("form");
  if (form?.dataset.choose) toast(form.dataset.choose);
  else form?.querySelector(".primary")?.click();
}

/** An error about fields. Each of `mistakes` is { element, message }. */
export const mistaken = (mistakes) => Object.assign(new Error(mistakes[0].message), { mistakes });

/** Beside the fields that it is about, with the focus on the first. Failing that, above the buttons. */
export function showError(form, error) {
  const named = (error.problems ?? []).map(({ path, message }) => ({ element: form.elements.namedItem(path[0]), message: message ?? error.message }));
  const mistakes = (error.mistakes ?? named).filter(({ element }) => element?.isConnected);
  if (!mistakes.length) return form.insertBefore(problem(error), form.querySelector(":scope > .actions"));
  for (const { element, message } of mistakes) {
    const note = el("small", { id: uniqueId("mistake"), class: "mistake", role: "alert", "data-own": true }, message);
    element.after(note);
    element.ariaInvalid = "true";
    element.setAttribute("aria-errormessage", note.id);
    element.addEventListener("input", () => (note.remove(), (element.ariaInvalid = null)), { once: true });
  }
  const first = form.querySelector("[aria-invalid]");
  (first.querySelector(`${FIELDS}, button`) ?? first).focus();
}

export function clearErrors(form) {
  for (const note of form.querySelectorAll("[role=alert][data-own]")) note.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.ariaInvalid = null;
}

export function debounced(work, delay) {
  let timer;
  return (...given) => {
    clearTimeout(timer);
    timer = setTimeout(work, delay, ...given);
  };
}

/** Each call gives a test of whether it is still the latest, so that a slow reply never replaces a newer one. */
export function turns() {
  let latest = 0;
  return () => {
    const mine = ++latest;
    return () => mine === latest;
  };
}
