// The helpers that all our scripts share. `fxlensCanvas` exports them.
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "rect", "path", "text", "title"]);

// Builds DOM from plain values. Strings become text nodes, so nothing is ever read as markup.
function element(tag, attributes = {}, ...children) {
  const made = SVG_TAGS.has(tag) ? document.createElementNS(SVG_NAMESPACE, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else if (value !== null && value !== undefined && value !== false) made.setAttribute(name, value);
  }
  made.append(...children.filter((child) => child));
  return made;
}

function button(text, title, onclick) {
  return element("button", { type: "button", title, "aria-label": title, onclick }, text);
}

function download(name, blob) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

// The browser may forbid storage. The page then still works, but forgets at a reload.
function recall(storage, key) {
  try {
    return JSON.parse(window[storage].getItem(`fxlens.${key}`));
  } catch {
    return null;
  }
}

function remember(storage, key, value) {
  try {
    window[storage].setItem(`fxlens.${key}`, JSON.stringify(value));
  } catch {}
}

function svgElement(tag, attributes, words) {
  const made = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) if (value !== undefined) made.setAttribute(name, value);
  // XML has no way to write most control characters.
  if (words) made.textContent = words.replace(/[\u0000-\u001f\ufffe\uffff]/g, " ");
  return made;
}

// Formats a size as `format_bytes` does on the server.
function bytesText(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const number = bytes / 1024 ** power;
  return `${number >= 100 ? Math.round(number) : Number(number.toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}
