// The repository's config file, which the server checks before it writes it.

import { call, embedded } from "./api.js";
import { debounced, onSubmit, toast, turns } from "./dom.js";
import { refresh } from "./live.js";

export function settings(form) {
  const [area, verdict, turn] = [form.querySelector("textarea"), form.querySelector(".verdict"), turns()];
  let file = embedded(form);
  area.value = file.text;
  let saved = area.value;

  function say(text, tone) {
    verdict.textContent = text;
    verdict.className = `verdict ${tone}`;
  }
  const check = debounced(async (isLatest) => {
    const reply = await call("PUT", "/api/config?dry_run=1", { text: area.value }).catch((error) => error);
    if (isLatest()) reply.valid ? say("Valid, and not saved yet.", "is-done") : say(reply.message, "is-failed");
  }, 300);
  area.addEventListener("input", () => check(turn()));
  addEventListener("beforeunload", (event) => area.value === saved || event.preventDefault());

  onSubmit(form, async () => {
    const text = area.value;
    turn();
    say("", "");
    file = await call("PUT", "/api/config", { text }, { "If-Match": `"${file.revision}"` });
    saved = text;
    toast("Saved. It applies to runs from their next start or resume.");
    await refresh();
  });
}
