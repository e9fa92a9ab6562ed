// The controls that hold one value. fields.js says what a control is.

import { parseTyped } from "./api.js";
import { el, sendFrom, uniqueId } from "./dom.js";

const MOST_RADIOS = 5;

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function refuse(message) {
  throw new Error(message);
}

/** Text that `read` makes a value of, or throws why it cannot. A blank field is `blank`. */
function typed(element, { read, write = spelled, blank }) {
  function get({ mistakes }) {
    try {
      return element.value === "" ? blank : read(element.value);
    } catch (error) {
      mistakes.push({ element, message: error.message });
    }
  }
  return {
    element,
    get,
    set: (value) => (element.value = value === undefined ? "" : write(value)),
    save: () => element.value,
    restore: (text) => (element.value = text),
  };
}

/** It is one line, where Enter sends the form, until Shift+Enter or a paste gives it more. */
export function text(keepsEmpty) {
  const element = el("textarea", { rows: 1, title: "Shift+Enter starts a new line" });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.ctrlKey || event.metaKey || event.isComposing || element.value.includes("\n")) return;
    event.preventDefault();
    sendFrom(element);
  });
  let given = ""; // a textarea turns CRLF into LF
  return typed(element, {
    read: (shown) => (shown === given.replace(/\r\n?/g, "\n") ? given : shown),
    write: (value) => (given = value === null ? "" : spelled(value)),
    blank: keepsEmpty ? "" : undefined,
  });
}

const line = (placeholder, read, write = spelled) =>
  typed(el("input", { placeholder, spellcheck: "false" }), { read: (shown) => read(shown.trim()), write: (value) => (value === null ? "" : write(value)) });

/** Its digits are sent as they were typed. It is not `type=number`, which drops a comma, so that 1,5 becomes 15. */
export function number({ type, default: usual }) {
  return line(usual == null ? null : spelled(usual), (shown) => {
    const [, sign, whole, fraction = "", exponent = ""] = shown.match(/^([+-]?)(?=\.?\d)0*(\d*)(\.\d*)?(e[+-]?\d+)?$/i) ?? refuse("Write a number, such as 12 or 0.5.");
    if (type === "integer" && (fraction || exponent)) refuse("Write a whole number.");
    if (type !== "integer" && !Number.isFinite(Number(shown))) refuse("This number is too large.");
    return parseTyped(sign.replace("+", "") + (whole || "0") + fraction.replace(/\.$/, "") + exponent);
  });
}

/** The server would take ten digits for seconds since 1970. */
function moment(example) {
  return line(example, (shown) => (/^(\d{4}-\d\d-\d\d|\d{8}$)/.test(shown) ? shown : refuse(`Write it like ${example}.`)));
}

/** JSON Schema has a default in ISO 8601, where pydantic's year is 365 days. It is shown as Weft's durations are written. */
function shortDuration(value) {
  const [fits, years = 0, days = 0, time = ""] = /^P(?:(\d)Y)?(?:(\d+)D)?(?:T([\d.HMS]+))?$/.exec(value) ?? [];
  const all = years * 365 + Number(days);
  return fits ? `${all ? `${all}d` : ""}${time.toLowerCase()}` : spelled(value);
}

/** The server reads `2h`, as it does for a shell. */
function duration() {
  let given;
  return line("2h", (shown) => (shown === shortDuration(given) ? given : shown), (value) => shortDuration((given = value)));
}

/** By a string's `format`. */
export const FORMATS = {
  date: () => moment("2030-01-31"),
  "date-time": () => moment("2030-01-31T09:00:00Z"),
  time: () => line("09:00", (shown) => shown),
  decimal: () => line(null, (shown) => shown),
  duration,
};

export function json(shape = "JSON") {
  function read(shown) {
    try {
      return shown.trim() ? parseTyped(shown) : undefined;
    } catch (error) {
      refuse(`This is not JSON: ${error.message}. Text needs its quotes.`);
    }
  }
  return typed(el("textarea", { class: "json", spellcheck: "false", placeholder: shape }), { read, write: (value) => JSON.stringify(value, null, 2) });
}

/** A control whose value is all that there is to keep of it. */
const plain = (control) => ({ ...control, save: control.get, restore: control.set });

/** Such as the tag of a union's member. */
export const fixed = (value) => plain({ element: el("input", { readonly: true, value: spelled(value) }), get: () => value, set() {} });

export function checkbox() {
  const element = el("input", { type: "checkbox" });
  return plain({ element, inline: true, get: () => element.checked, set: (value) => (element.checked = value === true) });
}

/** One of `options`, which are pairs of a value and its label. A radio button cannot be cleared, so `clearable` is a list. */
export function choice(options, clearable) {
  const place = (value) => options.findIndex(([option]) => same(option, value));
  let element, get, select;
  if (options.length > MOST_RADIOS || clearable) {
    element = el("select", {}, el("option", { value: "" }), ...options.map(([, label]) => el("option", {}, label || '""')));
    [get, select] = [() => element.selectedIndex - 1, (index) => (element.selectedIndex = index + 1)];
  } else {
    const { boxes, group } = boxesOf(options, { type: "radio", name: uniqueId("choice") });
    element = group;
    [get, select] = [() => boxes.findIndex((box) => box.checked), (chosen) => boxes.forEach((box, index) => (box.checked = index === chosen))];
  }
  return { element, group: !element.matches("select"), get: () => options[get()]?.[0], set: (value) => select(place(value)), save: get, restore: select };
}

/** Any of `values`, for a set: boxes can show neither an order nor a repeat. */
export function subset(values, keepsEmpty) {
  const { boxes, group } = boxesOf(values.map((value) => [value, spelled(value)]), { type: "checkbox" });
  let order = [];
  const place = (value) => order.findIndex((each) => same(each, value));
  function get() {
    const chosen = values.filter((_, index) => boxes[index].checked).sort((a, b) => place(a) - place(b));
    return chosen.length || keepsEmpty ? chosen : undefined;
  }
  function set(chosen) {
    order = Array.isArray(chosen) ? chosen : [];
    boxes.forEach((box, index) => (box.checked = place(values[index]) >= 0));
  }
  return plain({ element: group, group: true, get, set });
}

function boxesOf(options, attributes) {
  const boxes = options.map(() => el("input", attributes));
  return { boxes, group: el("div", { class: "choices" }, ...boxes.map((box, index) => el("label", { class: "check" }, box, options[index][1] || '""'))) };
}
