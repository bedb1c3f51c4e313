// The end of the loader: tells mount.js that the libraries are there.
globalThis.fxlensLoaded = true;
window.dispatchEvent(new Event("fxlens-loaded"));

// The plots' library is large, so the browser fetches and compiles it on another thread before a plot asks for it.
export default function ({ data }) {
  if (!data?.length || document.getElementById("fx-plot-library")) return;
  const href = new TextDecoder().decode(data);
  const link = fxlensCanvas.element("link", { id: "fx-plot-library", rel: "modulepreload", href });
  // Running it blocks the page for a moment, which is free while there is no graph to draw yet.
  link.onload = () => document.querySelector(".st-key-panes") || import(link.href);
  document.head.append(link);
}
