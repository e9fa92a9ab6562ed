// A request's card keeps its place and its size, so that a click lands on the card that it was aimed at.

import { call } from "./api.js";
import { el } from "./dom.js";

// Longer than a double click, and than it takes to stop a finger that is on its way.
export const SETTLING = 600;

const places = new WeakMap();
const timers = new WeakMap();

/** For a moment, its buttons take no click. */
function settle(card) {
  const actions = card.querySelector(".actions");
  actions.ariaDisabled = "true";
  clearTimeout(timers.get(card));
  timers.set(card, setTimeout(() => (actions.ariaDisabled = null), SETTLING));
}

const placeOf = (card) => card.querySelector(".ask").getBoundingClientRect().top + scrollY;
const cards = () => [...document.querySelectorAll(".request")].filter((card) => places.has(card));

/** What is above a card can still grow or shrink. */
function settleMoved() {
  for (const card of cards()) {
    const place = placeOf(card);
    if (Math.abs(place - places.get(card)) > 1) settle(card);
    places.set(card, place);
  }
}

const sizes = new ResizeObserver(settleMoved);
let isLive = false;
document.addEventListener("drawn", () => ((isLive = true), settleMoved()));
document.addEventListener("close", () => cards().forEach(settle), true); // a dialog's button may have been over one

function described({ status, who, answer, run_status: run }, isApproval) {
  if (status === "closed") return ["No longer open.", run === "running" || run === "waiting" ? " The workflow does not ask this any more." : ` The run is ${run}.`];
  if (!who) return ["Nobody answered in time.", answer ? ` The default was used: ${JSON.stringify(answer)}` : ""];
  if (isApproval) return [answer.approved ? "Approved" : "Denied", ` ${who}${answer.approved && answer.files ? `, but only ${answer.files.join(", ")}` : ""}.${answer.note ? ` Note: ${answer.note}` : ""}`];
  const { edited_content: edit, base_sha256: _, ...own } = answer;
  return ["Answered", ` ${who}${edit === undefined ? "" : ", with an edit"}: ${JSON.stringify(Object.keys(own).join() === "value" ? own.value : own)}`];
}

/**
 * Once the page no longer lists the request at `address`, its card says what became of it.
 * The form stays on show if `hasDraft` says so. This gives a function that looks at once.
 */
export function holdCard(card, address, { isApproval, hasDraft }) {
  const [ask, form] = [card.querySelector(".ask"), card.querySelector("form")];
  const outcome = el("p", { class: "outcome", role: "status" });
  let isAnswered = false;

  function show(fate) {
    const isClosed = fate.status !== "open";
    isAnswered = fate.status === "answered";
    ask.style.height = isClosed ? `${ask.getBoundingClientRect().height}px` : "";
    card.toggleAttribute("data-closed", isClosed);
    form.hidden = isClosed && !hasDraft();
    for (const area of card.querySelectorAll("textarea, input")) area.readOnly = isClosed || area.hasAttribute("value");
    if (!isClosed) return outcome.remove();
    const [verdict, rest] = described(fate, isApproval);
    outcome.replaceChildren(el("b", {}, verdict), rest, hasDraft() ? "\nWhat you wrote here was not sent." : "");
    form.before(outcome);
  }
  async function look() {
    const fate = await call("GET", address).catch((error) => error.status === 404 && { status: "closed", run_status: "removed" });
    if (fate && (!isAnswered || fate.status === "answered")) show(fate);
  }
  // It may only have moved to another page of the list, and a resume can open it again.
  document.addEventListener("drawn", () => {
    if (card.hasAttribute("data-gone")) isAnswered || look();
    else if (outcome.isConnected) look();
  });

  places.set(card, placeOf(card));
  sizes.observe(card);
  if (isLive) settle(card);
  return look;
}
