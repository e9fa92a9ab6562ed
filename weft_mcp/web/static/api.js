// The HTTP API, and JSON whose large integers survive the trip.

const KEY = "weft-key";

// The cookie only lets a page read. The key to act comes once, in the address for which the token was swapped.
if (location.hash.startsWith("#key=")) {
  localStorage.setItem(KEY, location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname + location.search);
}

export function parseJson(text) {
  const exact = (_, value, token) =>
    typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(token?.source) ? JSON.rawJSON(token.source) : value;
  return JSON.parse(text, exact);
}

export const embedded = (element) => parseJson(element.querySelector("script[type='application/json']").textContent);

export async function call(method, path, body, headers = {}) {
  const response = await fetch(path, { method, headers: { ...headers, [KEY]: localStorage.getItem(KEY) }, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The manager cannot be reached. Is `weft ui` still running?");
  });
  const text = await response.text();
  if (!response.headers.get("content-type")?.includes("json")) throw new Error(text);
  const reply = parseJson(text);
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}
