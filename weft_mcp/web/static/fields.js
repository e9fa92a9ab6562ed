// A control for each kind of JSON Schema. Each is { element, get, set }, where `undefined` means "left out".

import { parseJson } from "./api.js";
import { el } from "./dom.js";

const MOST_RADIOS = 5;
let made = 0;

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const spelled = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const titled = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

/** Whether `shown` has all that `value` says. It may add defaults. */
export function holds(shown, value) {
  if (value === null) return shown == null;
  if (typeof value !== "object") return shown === value;
  if (Array.isArray(value)) return Array.isArray(shown) && shown.length === value.length && value.every((item, index) => holds(shown[index], item));
  return typeof shown === "object" && shown !== null && Object.keys(value).every((name) => holds(shown[name], value[name]));
}

/** `root` is the schema that has the `$defs`. */
export function control(given, root, required) {
  const schema = resolved(given, root);
  const needed = required && !schema.nullable;
  const inner = choose(schema, root, needed);
  // An empty field is None where that must be said, and otherwise leaves the default to the workflow.
  const empty = schema.nullable && (required || schema.default != null) ? null : undefined;
  inner.set(schema.default ?? undefined);
  return { ...inner, schema, get: () => inner.get() ?? empty, set: (value) => inner.set(value ?? undefined) };
}

function resolved(schema, root, depth = 0) {
  const { $ref, oneOf, anyOf = oneOf, ...own } = schema;
  if ($ref && depth < 20) return { ...resolved(root.$defs[$ref.split("/").pop()], root, depth + 1), title: undefined, ...own };
  const others = anyOf?.filter((option) => option.type !== "null");
  if (!others?.length) return schema;
  const members = others.length === 1 ? resolved(others[0], root, depth + 1) : { anyOf: others };
  return { ...members, ...own, nullable: others.length < anyOf.length };
}

function choose(schema, root, required) {
  if (schema.anyOf) return union(schema.anyOf, root, required);
  if ("const" in schema && !schema.nullable) return fixed(schema.const);
  const options = "const" in schema ? [schema.const] : schema.enum;
  if (options) return choice(options.map((value) => [value, spelled(value)]), required, "default" in schema && !schema.nullable);
  if (schema.type === "boolean") return typeof schema.default === "boolean" && !schema.nullable ? checkbox() : choice([[true, "Yes"], [false, "No"]], required);
  if (schema.type === "integer" || schema.type === "number") return number(schema, required);
  if (schema.type === "string") return text(schema, required);
  const optional = (make) => (required || (schema.default != null && !schema.nullable) ? make() : switched(make));
  if (schema.type === "object" && schema.properties) return optional(() => fields(schema, root));
  if (schema.type === "object" && typeof schema.additionalProperties === "object") return entries(schema, root, required);
  if (schema.type === "array" && schema.items && !schema.prefixItems) return list(schema, root, required);
  return json(required, schema.prefixItems && `[${schema.prefixItems.map((item) => nameOf(item, root)).join(", ")}]`);
}

function nameOf(given, root) {
  const schema = resolved(given, root);
  const values = "const" in schema ? [schema.const] : schema.enum;
  return given.$ref?.split("/").pop() ?? values?.map(spelled).join(" / ") ?? schema.format ?? schema.type ?? "JSON";
}

/** Such as the tag of a union's member. */
function fixed(value) {
  return { element: el("input", { readonly: true, value: spelled(value) }), get: () => value, set() {} };
}

/** A member is made only once it is wanted, since it may contain the union. */
function union(members, root, required) {
  const names = members.map((member) => el("option", {}, nameOf(member, root)));
  const picker = el("select", { required, "aria-label": "One of", onchange: () => show(picker.selectedIndex - 1) }, el("option", { value: "" }), ...names);
  const element = el("div", { class: "list-of" }, picker);
  const controls = [];
  let shown;
  function show(index) {
    shown?.element.remove();
    picker.selectedIndex = index + 1;
    shown = index < 0 ? undefined : (controls[index] ??= control(members[index], root, true));
    if (shown) element.append(shown.element);
  }
  function fits(index, value) {
    show(index);
    shown.set(value);
    return holds(shown.get(), value);
  }
  const set = (value) => show(value === undefined ? -1 : members.findIndex((_, index) => fits(index, value)));
  return { element, group: true, get: () => shown?.get(), set };
}

function text(schema, required) {
  const hint = { date: "2030-01-31", "date-time": "2030-01-31T09:00:00Z" }[schema.format];
  const element = el("textarea", { rows: 1, required, placeholder: hint });
  // Clearing a field that had a default means the empty text, and not that default.
  const blank = schema.default && !schema.nullable ? "" : undefined;
  return { element, get: () => element.value || blank, set: (value) => (element.value = value ?? "") };
}

function number(schema, required) {
  const element = el("input", { type: "number", required, min: schema.minimum, max: schema.maximum, step: schema.type === "integer" ? 1 : "any" });
  const get = () => (element.value === "" ? undefined : /^-?[1-9]\d*$/.test(element.value) ? parseJson(element.value) : Number(element.value));
  return { element, get, set: (value) => (element.value = value === undefined ? "" : spelled(value)) };
}

function checkbox() {
  const element = el("input", { type: "checkbox" });
  return { element, inline: true, get: () => element.checked, set: (value) => (element.checked = value === true) };
}

function choice(options, required, hasDefault) {
  const place = (value) => options.findIndex(([option]) => same(option, value));
  if (options.length > MOST_RADIOS || !(required || hasDefault)) {
    const element = el("select", { required }, el("option", { value: "" }), ...options.map(([, label]) => el("option", {}, label || '""')));
    return { element, get: () => options[element.selectedIndex - 1]?.[0], set: (value) => (element.selectedIndex = place(value) + 1) };
  }
  const { element, boxes } = boxesOf(options, { type: "radio", name: `choice-${++made}`, required });
  const set = (value) => boxes.forEach((box, index) => (box.checked = index === place(value)));
  return { element, group: true, get: () => options[boxes.findIndex((box) => box.checked)]?.[0], set };
}

function boxesOf(options, attributes) {
  const boxes = options.map(() => el("input", attributes));
  return { boxes, element: el("div", { class: "choices" }, ...boxes.map((box, index) => el("label", { class: "check" }, box, options[index][1]))) };
}

export function json(required, shape = "JSON") {
  const element = el("textarea", { class: "json", required, spellcheck: "false", placeholder: shape });
  function get() {
    try {
      return element.value.trim() ? parseJson(element.value) : undefined;
    } catch (error) {
      element.focus();
      throw new Error(`This is not JSON: ${error.message}. Text needs its quotes.`);
    }
  }
  return { element, get, set: (value) => (element.value = value === undefined ? "" : JSON.stringify(value, null, 2)) };
}

/** Made only once it is wanted, since a schema may contain itself. */
function switched(make) {
  const box = el("input", { type: "checkbox", onchange: () => show(box.checked) });
  const element = el("div", { class: "list-of" }, el("label", { class: "check" }, box, "Give it"));
  let inner;
  function show(wanted) {
    box.checked = wanted;
    if (wanted) element.append((inner ??= make()).element);
    else inner?.element.remove();
  }
  function set(value) {
    show(value !== undefined);
    if (box.checked) inner.set(value);
  }
  return { element, group: true, get: () => (box.checked ? inner.get() : undefined), set };
}

export function fields(schema, root) {
  const parts = Object.entries(schema.properties).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    return { name, required, ...control(property, root, required) };
  });
  return {
    element: el("div", { class: "fields" }, ...parts.map(labelled)),
    group: true,
    get: () => Object.fromEntries(parts.map((part) => [part.name, part.get()]).filter(([, value]) => value !== undefined)),
    set: (value) => parts.forEach((part) => part.set(value && Object.hasOwn(Object(value), part.name) ? value[part.name] : part.schema.default)),
  };
}

function labelled({ name, required, schema, element, group, inline }) {
  const id = (element.id = `field-${++made}`);
  const help = schema.description && el("small", { id: `${id}-help` }, schema.description);
  if (help) element.setAttribute("aria-describedby", help.id);
  if (inline) return el("div", { class: "field" }, el("label", { class: "check" }, element, titled(name)), help);
  const optional = !required && schema.default == null && el("small", {}, " optional");
  if (group) return el("fieldset", { class: "field" }, el("legend", {}, titled(name), optional), element, help);
  return el("div", { class: "field" }, el("label", { for: id }, titled(name), optional), element, help);
}

function list(schema, root, required) {
  const options = resolved(schema.items, root).enum;
  const keepsEmpty = required || schema.default != null;
  if (!options) return rows(() => control(schema.items, root, true), keepsEmpty);
  const { element, boxes } = boxesOf(options.map((value) => [value, spelled(value)]), { type: "checkbox" });
  function get() {
    const chosen = options.filter((_, index) => boxes[index].checked);
    return chosen.length || keepsEmpty ? chosen : undefined;
  }
  const set = (values) => boxes.forEach((box, index) => (box.checked = Array.isArray(values) && values.some((value) => same(value, options[index]))));
  return { element, group: true, get, set };
}

function entries(schema, root, required) {
  const entry = { properties: { name: { type: "string" }, value: schema.additionalProperties }, required: ["name", "value"] };
  const all = rows(() => fields(entry, root), required || schema.default != null);
  return {
    ...all,
    get: () => all.get() && Object.fromEntries(all.get().map(({ name, value }) => [name, value])),
    set: (given) => all.set(Object.entries(given ?? {}).map(([name, value]) => ({ name, value }))),
  };
}

function rows(make, keepsEmpty) {
  const items = new Set();
  const holder = el("div", { class: "items" });
  const adder = el("button", { type: "button", onclick: () => add().querySelector("input, textarea, select, button").focus() }, "Add");
  function add(value) {
    const item = make();
    const remove = () => {
      items.delete(item);
      row.remove();
      adder.focus();
    };
    const row = el("div", { class: "item" }, item.element, el("button", { type: "button", class: "quiet", "aria-label": "Remove", onclick: remove }, "✕"));
    item.element.ariaLabel = "Item";
    if (value !== undefined) item.set(value);
    items.add(item);
    return holder.appendChild(row);
  }
  function set(values) {
    items.clear();
    holder.replaceChildren();
    if (Array.isArray(values)) values.forEach((value) => add(value));
  }
  const get = () => (items.size || keepsEmpty ? [...items].map((item) => item.get()) : undefined);
  return { element: el("div", { class: "list-of" }, holder, adder), group: true, get, set };
}
