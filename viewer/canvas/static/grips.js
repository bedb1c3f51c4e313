// The grips on the main canvas's edges, which resize and fold the panes around it.
// They only set variables and attributes on the document; the page's style lays the panes out.
const GRIPS = {
  findings: { axis: "x", sign: 1, keys: ["ArrowLeft", "ArrowRight"], signs: "‹›" },
  details: { axis: "x", sign: -1, keys: ["ArrowRight", "ArrowLeft"], signs: "›‹" },
  tabs: { axis: "y", sign: 1, keys: ["ArrowUp", "ArrowDown"], signs: "▾▴" },
};
const SIZES = { findings: "--fx-findings-width", overview: "--fx-overview-width", details: "--fx-details-width", tabs: "--fx-chosen-height" };
const SMALLEST_PANE = { x: 160, y: 220 }, LARGEST_PANE_SHARE = { x: 0.7, y: 1 }, GRIP_KEY_STEP = 24;
const GROWN_SCALE = 0.8, ROOM_KEPT_FOR_TABS = 180;

class Grips {
  constructor(canvas) {
    this.canvas = canvas;
    this.page = document.documentElement;
    this.sizes = recall("localStorage", "pane-sizes") ?? {};
    // Folds end with the tab, so that the findings of tomorrow's graph are not hidden.
    this.folded = new Set(recall("sessionStorage", "folded-panes") ?? []);
    this.buttons = {};
    this.element = element("div", { class: "fx-grips" }, ...Object.keys(GRIPS).map((name) => this.grip(name)));
    this.apply();
    const onTab = (event) => {
      if (!this.element.isConnected) document.removeEventListener("click", onTab, true);
      else if (this.folded.has("tabs") && fxlensStreamlit.isPanelTab(event.target)) this.toggle("tabs");
    };
    document.addEventListener("click", onTab, true);
  }

  grip(name) {
    const { axis, sign, keys } = GRIPS[name];
    const bar = element("div", {
      role: "separator", tabindex: 0, "aria-label": `Resize the ${name}`, title: "Drag to resize; double-click to reset",
      "aria-orientation": axis === "x" ? "vertical" : "horizontal",
      onpointerdown: (down) => {
        const size = this.measure(name);
        down.preventDefault();
        bar.setPointerCapture(down.pointerId);
        bar.onpointermove = (move) => this.resize(name, size + sign * (move[axis] - down[axis]));
      },
      onlostpointercapture: () => (bar.onpointermove = null),
      ondblclick: () => this.resize(name, undefined),
      onkeydown: (event) => {
        if (!keys.includes(event.key)) return;
        event.preventDefault();
        this.resize(name, this.measure(name) + (event.key === keys[0] ? -GRIP_KEY_STEP : GRIP_KEY_STEP));
      },
    });
    this.buttons[name] = button("", "", () => this.toggle(name));
    return element("div", { class: `fx-grip fx-grip-${name}` }, bar, this.buttons[name]);
  }

  measure(name) {
    return name === "tabs" ? this.canvas.offsetHeight : fxlensStreamlit.paneWidth(name);
  }

  resize(name, size) {
    const { axis } = GRIPS[name];
    const largest = LARGEST_PANE_SHARE[axis] * (axis === "x" ? innerWidth : innerHeight);
    // The overview stands in the place of the findings, and has a width of its own.
    const pane = name === "findings" && document.querySelector(".fx-overview") ? "overview" : name;
    this.sizes[pane] = size === undefined ? size : Math.round(Math.min(Math.max(size, SMALLEST_PANE[axis]), largest));
    this.folded.delete(name);
    this.apply();
  }

  toggle(name) {
    if (!this.folded.delete(name)) this.folded.add(name);
    this.apply();
  }

  apply() {
    for (const [pane, variable] of Object.entries(SIZES)) {
      this.page.style.setProperty(variable, this.sizes[pane] ? `${this.sizes[pane]}px` : "");
    }
    for (const [name, { signs }] of Object.entries(GRIPS)) {
      const isFolded = this.folded.has(name);
      const title = `${isFolded ? "Show" : "Fold"} the ${name}`;
      Object.assign(this.buttons[name], { textContent: signs[Number(isFolded)], title, ariaLabel: title });
    }
    this.page.dataset.fxFolded = [...this.folded].join(" ");
    remember("localStorage", "pane-sizes", this.sizes);
    remember("sessionStorage", "folded-panes", [...this.folded]);
  }

  // Asks for a taller canvas if that is all it takes to show the whole scene legibly.
  makeRoomFor(scene, stage) {
    const around = this.canvas.offsetHeight - stage.clientHeight + 2 * MARGIN;
    const most = innerHeight - Math.max(this.canvas.getBoundingClientRect().top, 0) - ROOM_KEPT_FOR_TABS;
    const helps = around + scene.height * SMALLEST_LEGIBLE_SCALE <= most;
    const wanted = helps ? Math.min(Math.ceil(around + scene.height * GROWN_SCALE), most) : 0;
    this.page.style.setProperty("--fx-wanted-height", `${wanted}px`);
  }
}
