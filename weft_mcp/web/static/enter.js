// All that a browser gets for an address until it shows the key. This asks again with it, and the reply is the page.
{
  // The key comes once, in the address for which the token was swapped.
  if (location.hash.startsWith("#key=")) {
    localStorage.setItem("weft-key", location.hash.slice("#key=".length));
    history.replaceState(null, "", location.pathname + location.search);
  }
  // The parser waits, so the page loads as if it had been sent at once: with no blank moment, and with its scroll position.
  const request = new XMLHttpRequest();
  request.open("GET", location.href, false);
  request.setRequestHeader("weft-key", localStorage.getItem("weft-key"));
  request.send();
  const isPage = request.getResponseHeader("content-type")?.startsWith("text/html");
  document.write(isPage ? request.responseText : "<title>Weft</title><body>");
  if (request.status === 401) {
    document.body.textContent = "Open the address that weft ui printed. It is a new one at each start.";
    addEventListener("storage", () => location.reload()); // another tab has done so
  } else if (!isPage) document.body.textContent = request.responseText;
}
