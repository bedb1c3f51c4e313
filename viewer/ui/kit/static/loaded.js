// The end of the loader: tells mount.js that the libraries are there.
globalThis.fxlensLoaded = true;
window.dispatchEvent(new Event("fxlens-loaded"));

export default function () {}
