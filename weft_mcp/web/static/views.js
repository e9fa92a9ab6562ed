// The manager's side of a custom view. A frame can say two things: its height, and a proposed answer.

import { signed } from "./api.js";

const TALLEST = 1600;
const LONGEST_PROPOSAL = 4 * 2 ** 20;

/** It loads only now, so that nothing it says can come before the manager listens. */
export const view = async (frame) => (frame.src = await signed(frame.dataset.src));

export function hostViews() {
  addEventListener("message", ({ source, data }) => {
    const frame = [...document.querySelectorAll("iframe.view")].find((each) => each.contentWindow === source);
    if (!frame) return;
    if (Number.isFinite(data?.height)) frame.style.height = `${Math.min(Math.max(data.height, 48), TALLEST)}px`;
    if (typeof data?.proposal === "string" && data.proposal.length <= LONGEST_PROPOSAL) {
      frame.closest(".request")?.dispatchEvent(new CustomEvent("proposal", { detail: data.proposal }));
    }
  });
}
