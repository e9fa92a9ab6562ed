// Runs first in a custom view's frame, and is all that the view has of Weft.
{
  const props = JSON.parse(document.getElementById("weft-props").textContent);
  const propose = (answer) => parent.postMessage({ proposal: JSON.stringify(answer) }, "*");
  window.weft = Object.freeze({ props, propose });

  // For browsers that know no header against WebRTC.
  for (const name of Object.getOwnPropertyNames(window)) if (/^(webkit)?RTC/.test(name)) delete window[name];

  const root = document.documentElement;
  const tellHeight = () => parent.postMessage({ height: Math.ceil(root.getBoundingClientRect().height) }, "*");
  new ResizeObserver(tellHeight).observe(root);
  addEventListener("load", tellHeight);
}
