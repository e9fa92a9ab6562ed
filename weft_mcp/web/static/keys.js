// Keyboard shortcuts. The dialog "Shortcuts" lists them.

import { sendFrom } from "./dom.js";

export function openDialog(id) {
  const dialog = document.getElementById(id);
  dialog.showModal();
  dialog.dispatchEvent(new Event("opened"));
}

function moveRow(step) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  const here = rows.indexOf(document.activeElement.closest("[data-row]") ?? document.querySelector("[data-row][aria-current]"));
  rows[here < 0 ? 0 : here + step]?.focus();
}

function moveTab(step) {
  const tabs = [...document.querySelectorAll(".tabs a")];
  tabs[tabs.findIndex((tab) => tab.ariaCurrent) + step]?.click();
}

const KEYS = {
  j: () => moveRow(1),
  k: () => moveRow(-1),
  "[": () => moveTab(-1),
  "]": () => moveTab(1),
  "/": () => document.querySelector("main [type=search]")?.focus(),
  "?": () => openDialog("keys"),
};

export function listenToKeys() {
  let previous;
  addEventListener("keydown", (event) => {
    const [key, command, afterG] = [event.key, event.metaKey || event.ctrlKey, previous === "g"];
    const typing = event.target.matches("input, textarea, select") || document.querySelector("dialog[open]");
    previous = typing || command ? undefined : key;
    let act;
    if (command && key.toLowerCase() === "k") act = () => openDialog("launcher");
    else if (command && key === "Enter") act = () => sendFrom(event.target);
    else if (!typing && !command) act = afterG ? () => document.querySelector(`#sections [data-key="${CSS.escape(key)}"]`)?.click() : KEYS[key];
    if (!act) return;
    event.preventDefault();
    act();
  });
}
