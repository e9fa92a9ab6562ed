// Runs first in a custom view's frame, and is all that the view has of Weft.
{
  const props = JSON.parse(document.getElementById("weft-props").textContent);
  const propose = (answer) => parent.postMessage({ proposal: JSON.stringify(answer) }, "*");
  window.weft = Object.freeze({ props, propose });

  // Not every browser knows the header against WebRTC. So it is taken away, and no inner frame can bring it back.
  for (const name of Object.getOwnPropertyNames(window)) if (/^((webkit)?RTC|XSLTProcessor)/.test(name)) delete window[name];
  // Also a tag that breaks off, since the next `document.write` could finish it.
  const FRAME = /<([^\s<>]*:)?i?frame|<i?f?r?a?m?$|<!entity/i;
  const asItIs = (text) => text;
  window.trustedTypes?.createPolicy("default", {
    createHTML: (html, _, sink) => (sink.endsWith("srcdoc") || FRAME.test(html) ? null : html),
    createScript: asItIs,
    createScriptURL: asItIs,
  });

  const root = document.documentElement;
  const tellHeight = () => parent.postMessage({ height: Math.ceil(root.getBoundingClientRect().height) }, "*");
  new ResizeObserver(tellHeight).observe(root);
  addEventListener("load", tellHeight);
}
