// The way to the server, and JSON whose numbers survive the trip.

const KEY = "weft-key"; // enter.js stores it

const keeping = (isInexact) => (text) =>
  JSON.parse(text, (_, value, token) => (typeof value === "number" && token && isInexact(value, token.source) ? JSON.rawJSON(token.source) : value));

/** Integers that are too large for JavaScript stay as they were written. */
export const parseJson = keeping((value, source) => !Number.isSafeInteger(value) && /^-?\d+$/.test(source));

/** So does any other number that would be written back differently, such as 1.0. */
export const parseTyped = keeping((value, source) => String(value) !== source);

export const embedded = (element) => parseJson(element.querySelector("script[type='application/json']").textContent);

/** `fetch`, with the key. */
export const load = (address, options = {}) => fetch(address, { ...options, headers: { ...options.headers, [KEY]: localStorage.getItem(KEY) } });

/** For a frame, a stream or a link, which can send no header: an address that lets its holder read that one path. */
export async function signed(address) {
  const [url, bytes] = [new URL(address, location.href), (text) => new TextEncoder().encode(text)];
  const key = await crypto.subtle.importKey("raw", bytes(localStorage.getItem(KEY)), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const signature = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(url.pathname)));
  url.searchParams.set("signature", Array.from(signature, (byte) => byte.toString(16).padStart(2, "0")).join(""));
  return url.href;
}

export async function call(method, path, body, headers = {}) {
  const response = await load(path, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The manager cannot be reached. Is weft ui still running?");
  });
  if (response.status === 401) throw Object.assign(new Error("Nothing was sent: weft ui has been restarted. Open the address that it printed in another tab, then try again."), { status: 401 });
  const text = await response.text();
  if (!response.headers.get("content-type")?.includes("json")) throw new Error(text);
  const reply = parseJson(text);
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status, problems: reply.problems });
  return reply;
}
