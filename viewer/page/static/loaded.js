// The end of the loader: tells mount.js that the libraries are there.
globalThis.fxlensLoaded = true;
window.dispatchEvent(new Event("fxlens-loaded"));

// Running the plots' library blocks the page for a moment, so it runs while there is no graph to draw,
// or straight after the first drawing.
const PATIENCE_MS = 250;

export default function ({ data }) {
  if (!data?.length || globalThis.fxlensPlotsAsked) return;
  globalThis.fxlensPlotsAsked = true;
  const run = () => import(new URL(new TextDecoder().decode(data), document.baseURI).href);
  setTimeout(() => document.querySelector(".st-key-panes") || run(), PATIENCE_MS);
  window.addEventListener("fxlens-drawn", run, { once: true });
}
