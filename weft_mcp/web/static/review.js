// A file under review: its editor, and what has happened to it on disk since it was opened.

import { el } from "./dom.js";
import { keepDraft } from "./drafts.js";

/** `asked.file` is the text to edit, or null if the file is only to be read. */
export function fileReview(card, asked) {
  const area = card.querySelector(".editor");
  const opened = area && ((area.value = asked.file), area.value);
  const isEdited = () => Boolean(area) && area.value !== opened;
  const draft = area && keepDraft(area, `file:${asked.run_id}:${asked.id}`, () => area.value, (text) => (area.value = text));

  const [seen, wording] = [el("input", { type: "checkbox" }), el("span")];
  const offer = el("label", { class: "check" }, seen, wording);
  const changes = el("section", { class: "on-disk", "aria-label": "On disk" });
  let onDisk;

  /** A tick is for the words beside it. */
  function word() {
    const edit = onDisk.sha256 === "deleted" ? "Create the file again, from my draft" : "I have merged those changes into my draft: replace the file";
    const words = isEdited() ? edit : "I have read what changed: answer for the file as it is now";
    if (wording.textContent !== words) [wording.textContent, seen.checked] = [words, false];
  }
  area?.addEventListener("input", () => onDisk && word());

  /** Shows the version that an answer was refused for, and gives the error to show. */
  function changed(version, form) {
    [onDisk, seen.checked] = [version, false];
    word();
    const line = (text) => el("span", { class: { "+": "added", "-": "removed" }[text[0]] }, `${text}\n`);
    const whole = version.content !== null && el("details", {}, el("summary", {}, "The whole file as it is now"), el("pre", { class: "code", tabindex: 0 }, version.content));
    changes.replaceChildren(el("b", {}, version.summary), ...(whole ? [el("pre", { class: "code", tabindex: 0 }, ...version.diff.map(line)), whole] : []));
    card.querySelector(".evidence").prepend(changes);
    form.querySelector(".actions").before(offer);
    return new Error(`${version.summary} The answer was not taken.${isEdited() ? " Your draft is still in the editor, and the run has a copy." : ""}`);
  }

  return {
    fields: () => ({ ...(isEdited() && { edited_content: withEndings(area.value, asked.file) }), ...(seen.checked && { base_sha256: onDisk.sha256 }) }),
    draft,
    changed,
  };
}

/** A textarea makes every line end in LF. Lines that are as they were get their own ending back, new ones the usual. */
function withEndings(edited, original) {
  if (!original.includes("\r")) return edited;
  const endings = new Map();
  const counts = { "\r\n": 0, "\n": 0, "\r": 0 };
  for (const [, line, ending] of original.matchAll(/([^\r\n]*)(\r\n|\r|\n|$)/g)) {
    if (!ending) continue;
    if (!endings.has(line)) endings.set(line, []);
    endings.get(line).push(ending);
    counts[ending] += 1;
  }
  const usual = Object.keys(counts).sort((a, b) => counts[b] - counts[a])[0];
  const lines = edited.split("\n");
  return lines.map((line, index) => (index === lines.length - 1 ? line : line + (endings.get(line)?.shift() ?? usual))).join("");
}
