// Wires every page. Markup asks for behaviour with data- attributes.

import { call, load, signed } from "./api.js";
import { showTimes } from "./clock.js";
import { FIELDS, submitted, toast } from "./dom.js";
import { keepFields } from "./drafts.js";
import { listenToKeys, openDialog } from "./keys.js";
import { launch, schedule } from "./launch.js";
import { launcher } from "./launcher.js";
import { lists } from "./lists.js";
import { refresh, stayLive, visit } from "./live.js";
import { request } from "./request.js";
import { resume } from "./resume.js";
import { settings } from "./settings.js";
import { hostViews, view } from "./views.js";

const draft = (form) => keepFields(form, form.id);
const WIDGETS = { draft, launch, request, resume, schedule, settings, view };
const THEMES = ["auto", "light", "dark"];
const wired = new WeakSet();

function wire() {
  for (const element of document.querySelectorAll("[data-widget]")) {
    if (wired.has(element)) continue;
    wired.add(element);
    WIDGETS[element.dataset.widget](element);
  }
  for (const link of document.querySelectorAll('a[href^="/api/"]')) signed(link.href).then((address) => (link.href = address));
  for (const field of document.querySelectorAll(FIELDS)) field.setAttribute("autocomplete", "off"); // as `el` does
  showTimes();
}

function nextTheme() {
  const root = document.documentElement;
  const theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
  document.getElementById("theme-name").textContent = root.dataset.theme = theme;
  document.cookie = `weft_theme=${theme}; path=/; max-age=31536000; samesite=strict`;
}

async function showMore(button) {
  button.disabled = true;
  const response = await load(button.dataset.more).catch(() => null);
  button.disabled = false;
  if (!response?.ok) return toast("The rest of the patch could not be loaded.");
  const parts = [...new DOMParser().parseFromString(await response.text(), "text/html").body.children];
  button.parentElement.replaceWith(...parts);
  parts[0].querySelector("summary")?.focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const target = event.target.closest("a, button") ?? event.target;
  const plain = !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (target.matches("[data-soft]") && plain) {
    event.preventDefault();
    visit(target.href);
  } else if (target.matches("[data-open]")) openDialog(target.dataset.open);
  else if (target.matches("[data-close]")) target.closest("dialog").close();
  else if (target.matches("[data-more]")) showMore(target);
  else if (target.matches("#theme")) nextTheme();
});

async function send(form) {
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  const named = [...form.elements].filter((field) => field.name && field.value.trim());
  const body = Object.fromEntries(named.map((field) => [field.name, field.type === "checkbox" ? field.checked : field.name === "if_revision" ? Number(field.value) : field.value]));
  try {
    const { status } = await call(...form.dataset.send.split(" "), body);
    form.closest("dialog")?.close();
    if (form.dataset.done) toast(form.getAttribute(`data-done-${status}`) ?? form.dataset.done);
    await (form.dataset.then ? visit(form.dataset.then, { replace: true }) : refresh());
    form.reset();
  } catch (error) {
    if (form.matches("[data-on-change]")) form.reset(); // a tick stands for what is saved
    await refresh(); // it may have been refused because the page was behind
    throw error;
  }
}

addEventListener("input", ({ target: { form } }) => {
  if (form?.matches("[data-on-change]")) form.requestSubmit();
});
addEventListener("submit", (event) => {
  if (event.target.matches("[data-send]")) submitted(event, () => send(event.target));
});

document.addEventListener("drawn", wire);
document.addEventListener("visibilitychange", showTimes);
hostViews();
listenToKeys();
launcher();
lists();
wire();
stayLive();
