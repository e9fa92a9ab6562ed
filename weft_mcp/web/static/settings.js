// The repository's config file, which the server checks before it writes it.

import { call, embedded } from "./api.js";
import { debounced, el, onSubmit, toast, turns } from "./dom.js";
import { refresh } from "./live.js";

const STALE = 412;
// The second half of a double click must not replace a version that nobody has had time to see.
const SETTLING = 600;

export function settings(form) {
  const [area, verdict, turn] = [form.querySelector("textarea"), form.querySelector(".verdict"), turns()];
  const theirs = el("div", { class: "theirs", hidden: true });
  form.querySelector(".actions").before(theirs);
  let file, saved;

  function say(text, tone) {
    verdict.textContent = text;
    verdict.className = `verdict ${tone}`;
  }
  function open(version) {
    [file, area.value, theirs.hidden] = [version, version.text, true];
    saved = area.value;
    say("", "");
  }
  async function showTheirs() {
    const version = await call("GET", "/api/config");
    const use = el("button", { type: "button", onclick: () => open(version) }, "Drop my edit, and use this");
    const told = "Not saved: the file has changed since you opened it, and now has this. Save again to replace it with your text.";
    theirs.replaceChildren(el("p", { class: "notice bad", role: "status" }, told), el("pre", { class: "code", tabindex: 0 }, version.text || "(nothing)"), use);
    theirs.hidden = false;
    theirs.scrollIntoView({ block: "nearest" });
    await new Promise((done) => setTimeout(done, SETTLING));
    file = version;
  }

  const check = debounced(async (isLatest) => {
    const reply = await call("PUT", "/api/config?dry_run=1", { text: area.value }).catch((error) => error);
    if (isLatest()) reply.valid ? say("Valid, and not saved yet.", "is-done") : say(reply.message, "is-failed");
  }, 300);
  const onDisk = () => embedded(document.getElementById("config-file"));
  open(onDisk());
  area.addEventListener("input", () => check(turn()));
  addEventListener("beforeunload", (event) => area.value === saved || event.preventDefault());
  document.addEventListener("drawn", () => area.value === saved && onDisk().revision !== file.revision && open(onDisk()));

  onSubmit(form, async () => {
    const text = area.value;
    turn();
    say("", "");
    try {
      file = await call("PUT", "/api/config", { text }, { "If-Match": `"${file.revision}"` });
    } catch (error) {
      if (error.status === STALE) return showTheirs();
      throw error;
    }
    [saved, theirs.hidden] = [text, true];
    toast("Saved. It applies to runs from their next start or resume.");
    await refresh();
  });
}
