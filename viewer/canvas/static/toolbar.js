// Search, the choice of what to show, and the breadcrumbs. The server answers each with a new scene.
const MODES = {
  overview: ["Whole graph", "o"], focus: ["Focus", "f"], ancestors: ["Ancestors", "a"],
  descendants: ["Descendants", "d"], path: ["Path to…", "t"],
};
const SHORTCUTS = [
  ["/", "search"], ["n, p", "next and previous hit"], ["j, k", "next and previous node"],
  ["], [", "next and previous finding"], ["m", "the memory peak"],
  ...Object.values(MODES).map(([title, key]) => [key, title.toLowerCase()]),
  ["x", "fold the group around the selection"], ["+, −, 0", "zoom in, zoom out, fit"], ["z", "fill the window"],
  ["Shift+click", "path from the selection"], ["?", "this list"],
];

class Toolbar {
  constructor(send) {
    this.search = element("input", {
      type: "search", placeholder: "Search  /", "aria-label": "Search nodes", spellcheck: "false", maxlength: 300,
      title: "Words or regular expressions, which must all match. Narrow one with name: op: module: shape: dtype: placement: device: source:",
      onkeydown: (event) => {
        if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
        if (event.key === "Escape") {
          event.preventDefault(); // The browser would empty the box, and n and p would have no hits.
          this.search.blur();
        }
      },
      oninput: () => this.search.value || this.step(1),
    });
    this.step = (step) => send({ type: "search", text: this.search.value, step });
    this.hits = element("span", { class: "fx-hits", "data-testid": "search-hits" });
    const choice = (label, toEvent) =>
      element("select", { "aria-label": label, title: label, onchange: (event) => send(toEvent(event.target.value)) });
    this.mode = choice("Show", (mode) => ({ type: "mode", mode }));
    this.depth = choice("Neighbours", (depth) => ({ type: "depth", depth: Number(depth) }));
    this.colour = choice("Colour by", (colour) => ({ type: "colour", colour }));
    this.crumbs = element("nav", { class: "fx-crumbs", "aria-label": "Breadcrumbs" });
    this.element = element("div", { class: "fx-toolbar" },
      element("div", { class: "fx-controls" },
        this.search, this.hits, button("‹", "Previous hit", () => this.step(-1)), button("›", "Next hit", () => this.step(1)),
        this.mode, this.depth, this.colour),
      this.crumbs);
    this.send = send;
  }

  update(state) {
    const fill = (select, options, chosen) => {
      select.replaceChildren(...options.map(([value, title]) => element("option", { value }, title)));
      select.value = chosen;
    };
    if (state.search !== this.shownSearch && document.activeElement !== this.search) this.search.value = state.search;
    this.shownSearch = state.search;
    this.hits.textContent = state.hits;
    fill(this.mode, Object.entries(MODES).map(([mode, [title]]) => [mode, title]), state.mode);
    fill(this.depth, [0, 1, 2, 3, 4, 6, 8].map((depth) => [depth, `±${depth}`]), state.depth);
    fill(this.colour, Object.entries(state.colourings).map(([key, title]) => [key, `Colour: ${title.toLowerCase()}`]), state.colour);
    this.depth.hidden = state.mode !== "focus";
    this.crumbs.replaceChildren(
      ...state.crumbs.map(({ title, hint, event }) => button(title, hint, () => this.send(event))),
      element("span", { class: "fx-caption" }, state.caption),
    );
  }

  // Returns whether the key was one of the toolbar's.
  press(key) {
    const mode = Object.keys(MODES).find((name) => MODES[name][1] === key);
    const event = mode ? { type: "mode", mode } : {
      j: { type: "step", step: 1 }, k: { type: "step", step: -1 }, m: { type: "peak" }, x: { type: "fold" },
      "]": { type: "next-finding", step: 1 }, "[": { type: "next-finding", step: -1 },
    }[key];
    if (event) this.send(event);
    else if (key === "/") this.search.select(), this.search.focus();
    else if (key === "n" || key === "p") this.step(key === "n" ? 1 : -1);
    else return false;
    return true;
  }
}
