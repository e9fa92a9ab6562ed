// Runs first in a custom view's frame, and is all that the view has of Weft.
{
  const props = JSON.parse(document.getElementById("weft-props").textContent);
  const propose = (answer) => parent.postMessage({ proposal: JSON.stringify(answer) }, "*");
  window.weft = Object.freeze({ props, propose });

  // Not every browser knows the header against WebRTC. So it is taken away, and no inner frame can bring it back.
  for (const name of Object.getOwnPropertyNames(window)) if (/^(webkit)?RTC/.test(name)) delete window[name];
  const asItIs = (text) => text;
  window.trustedTypes?.createPolicy("default", {
    createHTML: (html, _, sink) => (sink.endsWith("srcdoc") || /<iframe/i.test(html) ? null : html),
    createScript: asItIs,
    createScriptURL: asItIs,
  });

  const root = document.documentElement;
  const tellHeight = () => parent.postMessage({ height: Math.ceil(root.getBoundingClientRect().height) }, "*");
  new ResizeObserver(tellHeight).observe(root);
  addEventListener("load", tellHeight);
}
