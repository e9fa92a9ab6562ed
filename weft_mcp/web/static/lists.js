// A list's filters, and the panel of its chosen row. The address says what both show.

import { debounced } from "./dom.js";
import { visit } from "./live.js";

let [typing, shown] = [false, null];

function filter(form) {
  typing = false;
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  visit(`${location.pathname}${query.size ? `?${query}` : ""}`, { replace: true });
}

/** Back and links change the address, and the fields have to follow. */
function showFilters() {
  if (typing) return;
  const query = new URLSearchParams(location.search);
  for (const field of document.querySelectorAll(".filters :is(input:not([type=hidden]), select)")) {
    const value = query.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
  }
}

/** The focus goes into a panel that opens, and back to its row when it closes. */
function followPanel() {
  const panel = document.querySelector(".panel");
  if (panel === shown) return;
  const row = shown && document.getElementById(shown.dataset.for);
  shown = panel;
  if (panel) panel.focus();
  else if (document.activeElement === document.body) (row?.querySelector("[data-row]") ?? row)?.focus();
}

export function lists() {
  const filterSoon = debounced((form) => typing && filter(form), 150);
  addEventListener("input", ({ target: { form } }) => {
    if (!form?.matches(".filters")) return;
    typing = true;
    filterSoon(form);
  });
  addEventListener("submit", (event) => {
    if (!event.target.matches(".filters")) return;
    event.preventDefault();
    filter(event.target);
  });
  addEventListener("keydown", ({ key, target }) => {
    if (key === "Escape" && !target.closest("dialog, input, textarea, select")) shown?.querySelector("header [data-soft]").click();
  });
  addEventListener("popstate", () => (typing = false));
  addEventListener("pageshow", showFilters);
  document.addEventListener("drawn", showFilters);
  document.addEventListener("drawn", followPanel);
  // On a wide page it is beside its list, and a request above them may be what the reader came for.
  shown = document.querySelector(".panel");
  if (shown && getComputedStyle(shown).position === "fixed") shown.focus();
}
