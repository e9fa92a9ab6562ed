// Keeping the page true. The server draws it, and a stream says when to ask again.

import { load, signed } from "./api.js";
import { morph } from "./dom.js";

const LEAST_REST = 250;
const MOVING = 2000; // how often to draw what changes with time alone
const offline = document.getElementById("offline");
let [source, streamed] = [null, ""];
let [asked, drawing] = [false, null];

/** Resolves once the page shows a state that is no older than this call. */
export function refresh() {
  asked = true;
  drawing ??= (async () => {
    while (asked) {
      asked = false;
      await draw();
    }
    drawing = null;
  })();
  return drawing;
}

/** Go to another address of this page, without losing the place in it. */
export function visit(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  return refresh();
}

async function draw() {
  const address = location.href;
  const text = await load(address).then((response) => response.text(), () => "");
  const fresh = new DOMParser().parseFromString(text, "text/html");
  offline.hidden = Boolean(fresh.getElementById("main"));
  if (!offline.hidden || address !== location.href) return;
  for (const id of ["sections", "main"]) morph(document.getElementById(id), fresh.getElementById(id));
  document.title = fresh.title;
  document.body.dataset.stream = fresh.body.dataset.stream;
  document.dispatchEvent(new Event("drawn"));
  listen();
}

let [news, resting] = [false, false];

/** A burst of events is one drawing, and a slow drawing earns the server a longer rest. */
async function heard() {
  news = true;
  if (resting) return;
  resting = true;
  while (news) {
    news = false;
    const began = performance.now();
    await refresh();
    await new Promise((done) => setTimeout(done, Math.max(LEAST_REST, 3 * (performance.now() - began))));
  }
  resting = false;
}

/** A browser has six connections to a server, so a hidden tab gives its own up, and catches up when it is shown. */
async function listen() {
  const stream = document.body.dataset.stream && (await signed(document.body.dataset.stream));
  const address = document.hidden ? "" : stream;
  if (source && source.readyState !== EventSource.CLOSED && address.split("?")[0] === streamed) return;
  source?.close();
  [source, streamed] = [address ? new EventSource(address) : null, address.split("?")[0]];
  if (!source) return;
  for (const name of ["message", "interrupted", "damaged", "error"]) source.addEventListener(name, heard);
  source.addEventListener("open", () => offline.hidden || heard());
}

export function stayLive() {
  document.addEventListener("visibilitychange", listen);
  addEventListener("popstate", refresh);
  addEventListener("storage", refresh); // after a restart, another tab has got the new key
  addEventListener("pageshow", (event) => event.persisted && refresh());
  setInterval(() => !document.hidden && document.querySelector("[data-moving]") && heard(), MOVING);
  listen();
}
