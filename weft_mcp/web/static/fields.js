// A control for each kind of JSON Schema. A control has an `element`, and:
//
//   get({ mistakes, whole })  Its value, or `undefined` for "left out". What is wrong is added to `mistakes`.
//                             Unless `whole`, a field that still shows its default is left out, so that the
//                             workflow gets the default itself, and not what JSON made of it.
//   set(value)                Shows a value.
//   save(), restore(state)    What is typed, right or wrong, for a draft.
//   blame(problems)           If it has parts: the mistakes in them that the server's problems mean.

import { FIELDS, changed, el, uniqueId } from "./dom.js";
import { FORMATS, checkbox, choice, fixed, json, number, same, spelled, subset, text } from "./inputs.js";

const KINDS = { string: "Text", integer: "Whole number", number: "Number", boolean: "Yes or no", array: "List", object: "Names and values" };

const titled = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);

/** All that `control` shows, with its mistakes left out. */
export const shownBy = (control) => control.get({ mistakes: [], whole: true });

/** Whether `shown` has all that `value` says. It may add defaults. */
export function holds(shown, value) {
  if (value === null) return shown == null;
  if (Array.isArray(value)) return Array.isArray(shown) && shown.length === value.length && value.every((item, index) => holds(shown[index], item));
  return isObject(value) ? isObject(shown) && Object.keys(value).every((name) => holds(shown[name], value[name])) : same(shown, value);
}

/** The mistakes that `problems` mean, whose paths start at `control`. */
export function blame(control, problems) {
  const own = ({ path, message }) => ({ element: control.element, message: path.length ? `${path.join(".")}: ${message}` : message });
  return control.blame?.(problems) ?? problems.map(own);
}

/** A `blame` that hands each problem to the part that its path names, or else to the whole. */
const byPart = (element, partAt) => (problems) =>
  [...Map.groupBy(problems, ({ path }) => partAt(path[0]))].flatMap(([part, own]) => (part ? blame(part, own.map(within)) : blame({ element }, own)));

const within = ({ path, message }) => ({ path: path.slice(1), message });

/** `root` is the schema that has the `$defs`. */
function control(given, root, required) {
  const schema = resolved(given, root);
  const [usual, needed] = [schema.default, required && !schema.nullable];
  let inner = choose(schema, root, needed || usual != null);
  if (schema.nullable && usual != null && inner.hasEmpty) inner = orNone(inner);
  const blank = schema.nullable && (required || usual !== undefined) ? null : undefined;
  const set = (value) => inner.set(value === null && schema.nullable && !inner.extra ? undefined : value);
  set(usual);
  if (usual != null && !holds(shownBy(inner), usual)) (inner = json()).set(usual); // a default need not fit its type
  function get(reading) {
    const before = reading.mistakes.length;
    const value = inner.get(reading);
    if (value === undefined && needed && reading.mistakes.length === before) reading.mistakes.push({ element: inner.element, message: "This is needed.", missing: true });
    return value === undefined ? blank : value;
  }
  return { ...inner, schema, get, set };
}

function resolved(schema, root, depth = 0) {
  const { $ref, oneOf, anyOf = oneOf, ...own } = schema;
  if ($ref && depth < 20) return { ...resolved(root.$defs[$ref.split("/").pop()], root, depth + 1), title: undefined, ...own };
  const others = anyOf?.filter((option) => option.type !== "null");
  if (!others?.length) return Object(schema);
  const members = others.length === 1 ? resolved(others[0], root, depth + 1) : { anyOf: others };
  return { ...members, ...own, nullable: others.length < anyOf.length };
}

/** With `keepsEmpty`, an empty text or list is that value. Otherwise it is left out. */
function choose(schema, root, keepsEmpty) {
  const clearable = !keepsEmpty || schema.nullable;
  if (Object.hasOwn(FORMATS, schema.format)) return FORMATS[schema.format]();
  if (schema.anyOf) return union(schema.anyOf, root, clearable);
  if ("const" in schema && !clearable) return fixed(schema.const);
  const options = "const" in schema ? [schema.const] : schema.enum;
  if (options) return choice(options.map((value) => [value, spelled(value)]), clearable);
  if (schema.type === "boolean") return typeof schema.default === "boolean" && !clearable ? checkbox() : choice([[true, "Yes"], [false, "No"]], clearable);
  if (schema.type === "integer" || schema.type === "number") return number(schema);
  if (schema.type === "string") return { ...text(keepsEmpty), hasEmpty: true };
  if (schema.type === "object" && schema.properties) return clearable ? switched(() => fields(schema, root)) : fields(schema, root);
  if (schema.type === "object" && isObject(schema.additionalProperties)) return { ...entries(schema, root, keepsEmpty), hasEmpty: true };
  if (schema.type === "array" && schema.items && !schema.prefixItems) return { ...list(schema, root, keepsEmpty), hasEmpty: true };
  return json(schema.prefixItems && `[${schema.prefixItems.map((item) => nameOf(item, root).toLowerCase()).join(", ")}]`);
}

function nameOf(given, root) {
  const schema = resolved(given, root);
  const values = "const" in schema ? [schema.const] : schema.enum;
  const items = schema.type === "array" && schema.items?.type in KINDS ? ` (${nameOf(schema.items, root).toLowerCase()})` : "";
  return given.$ref?.split("/").pop() ?? values?.map(spelled).join(" / ") ?? (schema.format ? titled(schema.format) : (KINDS[schema.type] ?? "JSON") + items);
}

/** For where the empty text or list is a value of its own. */
function orNone(inner) {
  const box = el("input", { type: "checkbox", oninput: () => show(box.checked) });
  const show = (none) => (box.checked = inner.element.hidden = none);
  return {
    ...inner,
    extra: el("label", { class: "check" }, box, "None"),
    get: (reading) => (box.checked ? null : inner.get(reading)),
    set: (value) => show(value === null) || inner.set(value),
    save: () => [box.checked, inner.save()],
    restore: ([none, state]) => (show(none), inner.restore(state)),
  };
}

/** A member is made only once it is wanted, since it may contain the union. */
function union(members, root, clearable) {
  const names = members.map((member) => el("option", {}, nameOf(member, root)));
  const picker = el("select", { "aria-label": "One of", oninput: () => show(picker.selectedIndex - 1) }, el("option", { value: "" }, clearable ? "None" : "Choose a kind"), ...names);
  const holder = el("div", { class: "field" });
  const element = el("div", { class: "list-of" }, picker, holder);
  // Where one must be chosen, plain text is on offer at once.
  const first = clearable ? -1 : members.findIndex((member) => member.type === "string" && !member.enum && !("const" in member));
  const controls = [];
  let shown;
  function show(index) {
    picker.selectedIndex = index + 1;
    shown = index < 0 ? undefined : (controls[index] ??= control(members[index], root, true));
    holder.replaceChildren(...(shown ? [shown.element] : []));
    if (shown) shown.element.ariaLabel = names[index].text;
  }
  function fits(index, value) {
    show(index);
    shown.set(value);
    return holds(shownBy(shown), value);
  }
  /** Each member that was tried says why it does not fit, under a name of its own. */
  function blameMember(problems) {
    const tried = [...Map.groupBy(problems, ({ path }) => path[0]).values()];
    const own = tried.length === members.length ? tried[picker.selectedIndex - 1] : problems;
    return shown ? blame(shown, own.map(within)) : blame({ element }, problems);
  }
  return {
    element,
    group: true,
    get: (reading) => shown?.get({ ...reading, whole: true }), // a default may be what tells the members apart
    set: (value) => (value === undefined ? (show(first), shown?.set()) : show(members.findIndex((_, index) => fits(index, value)))),
    save: () => [picker.selectedIndex - 1, shown?.save()],
    restore: ([index, state]) => (show(index), shown?.restore(state)),
    blame: blameMember,
  };
}

/** Made only once it is wanted, since a schema may contain itself. */
function switched(make) {
  const box = el("input", { type: "checkbox", oninput: () => show(box.checked) });
  const element = el("div", { class: "list-of" }, el("label", { class: "check" }, box, "Give it"));
  let inner;
  function show(wanted) {
    if (wanted) element.append((inner ??= make()).element);
    else inner?.element.remove();
    return (box.checked = wanted);
  }
  return {
    element,
    group: true,
    get: (reading) => (box.checked ? inner.get(reading) : undefined),
    set: (value) => show(value !== undefined) && inner.set(value),
    merge: (value) => show(true) && inner.merge(value),
    save: () => box.checked && inner.save(),
    restore: (state) => show(state !== false) && inner.restore(state),
    blame: (problems) => blame(box.checked ? inner : { element }, problems),
  };
}

/** `merge` sets the fields that its value names, and leaves the others as they are. */
export function fields(schema, root) {
  const parts = Object.entries(schema.properties).map(([name, property]) => {
    const required = schema.required?.includes(name) ?? false;
    const part = control(property, root, required);
    return { ...part, name, required, untouched: part.save() };
  });
  const element = el("div", { class: "fields" }, ...parts.map(labelled));
  const names = (value, part) => isObject(value) && Object.hasOwn(value, part.name);
  function get(reading) {
    const given = parts.filter((part) => part.required || reading.whole || !same(part.save(), part.untouched));
    return Object.fromEntries(given.map((part) => [part.name, part.get(reading)]).filter(([, value]) => value !== undefined));
  }
  function merge(value) {
    for (const part of parts.filter((each) => names(value, each))) (isObject(value[part.name]) ? (part.merge ?? part.set) : part.set)(value[part.name]);
  }
  return {
    element,
    group: true,
    parts,
    get,
    merge,
    set: (value) => parts.forEach((part) => part.set(names(value, part) ? value[part.name] : part.schema.default)),
    save: () => parts.map((part) => part.save()),
    restore: (states) => parts.forEach((part, index) => part.restore(states[index])),
    blame: byPart(element, (name) => parts.find((part) => part.name === name)),
  };
}

function labelled({ name, required, schema, element, extra, group, inline }) {
  const id = (element.id = uniqueId("field"));
  const help = schema.description && el("small", { id: `${id}-help` }, schema.description);
  if (help) element.setAttribute("aria-describedby", help.id);
  if (inline) return el("div", { class: "field" }, el("label", { class: "check" }, element, titled(name)), help);
  const optional = !required && schema.default == null && el("small", {}, " optional");
  if (group) return el("fieldset", { class: "field" }, el("legend", {}, titled(name), optional), element, extra, help);
  return el("div", { class: "field" }, el("label", { for: id }, titled(name), optional), element, extra, help);
}

function list(schema, root, keepsEmpty) {
  const options = resolved(schema.items, root).enum;
  if (options && schema.uniqueItems) return subset(options, keepsEmpty);
  const all = rows(() => control(schema.items, root, true), keepsEmpty);
  return schema.uniqueItems ? withoutRepeats(all, (item) => item, "This is in the set already.") : all;
}

function entries(schema, root, keepsEmpty) {
  const entry = { properties: { name: { type: "string" }, value: schema.additionalProperties }, required: ["name", "value"] };
  const all = withoutRepeats(rows(() => fields(entry, root), keepsEmpty), (item) => item.parts[0], "Another row has this name.");
  function get(reading) {
    const given = all.get(reading);
    return given && Object.fromEntries(given.map(({ name, value }) => [name, value]));
  }
  return {
    ...all,
    get,
    set: (given) => all.set(Object.entries(isObject(given) ? given : {}).map(([name, value]) => ({ name, value }))),
    blame: byPart(all.element, (name) => all.items().find((item) => shownBy(item.parts[0]) === String(name))?.parts[1]),
  };
}

/** For a dict or a set, which would drop a row without a word. `keyOf` gives the control that a row is known by. */
function withoutRepeats(all, keyOf, message) {
  function get(reading) {
    const groups = Map.groupBy(all.items().map(keyOf), (key) => JSON.stringify(shownBy(key)));
    for (const [, ...repeats] of groups.values()) reading.mistakes.push(...repeats.map(({ element }) => ({ element, message })));
    return all.get(reading);
  }
  return { ...all, get };
}

function rows(make, keepsEmpty) {
  const made = new Set();
  const items = () => [...made];
  const holder = el("div", { class: "items" });
  const adder = el("button", { type: "button", onclick: addOne }, "Add");
  const element = el("div", { class: "list-of" }, holder, adder);
  function add() {
    const item = make();
    const remove = () => {
      made.delete(item);
      row.remove();
      adder.focus();
      changed(element);
    };
    const row = el("div", { class: "item" }, el("div", { class: "field" }, item.element), el("button", { type: "button", class: "quiet", "aria-label": "Remove", onclick: remove }, "✕"));
    item.element.ariaLabel = "Item";
    made.add(item);
    holder.append(row);
    return item;
  }
  function addOne() {
    add();
    holder.lastChild.querySelector(`${FIELDS}, button`).focus();
    changed(element);
  }
  const filling = (how) => (values) => {
    made.clear();
    holder.replaceChildren();
    if (Array.isArray(values)) for (const value of values) add()[how](value);
  };
  return {
    element,
    group: true,
    items,
    get: (reading) => (made.size || keepsEmpty ? items().map((item) => item.get(reading)) : undefined),
    set: filling("set"),
    save: () => items().map((item) => item.save()),
    restore: filling("restore"),
    blame: byPart(element, (index) => items()[index]),
  };
}
