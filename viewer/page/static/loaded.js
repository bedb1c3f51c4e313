// The end of the loader: tells mount.js that the libraries are there.
globalThis.fxlensLoaded = true;
window.dispatchEvent(new Event("fxlens-loaded"));

// The plots' library is large, so the browser fetches and compiles it on another thread before a plot asks for it.
export default function ({ data }) {
  if (!data?.length || document.getElementById("fx-plot-library")) return;
  const href = new TextDecoder().decode(data);
  document.head.append(fxlensCanvas.element("link", { id: "fx-plot-library", rel: "modulepreload", href }));
}
