// One graph on screen. vis-network pans, zooms and reports clicks; positions come from the scene.
const SMALLEST_TEXT_SCALE = 0.25, ZOOM_STEP = 1.3;
const NETWORK_OPTIONS = {
  autoResize: false, // vis-network would zoom along with the size.
  physics: false,
  layout: { improvedLayout: false },
  interaction: { dragNodes: false, hover: true, keyboard: false, zoomSpeed: 0.6, selectConnectedEdges: false },
};

function pageIsDark(host, fallback) {
  const hex = getComputedStyle(host).getPropertyValue("--st-background-color").trim().match(/^#(..)(..)(..)$/);
  return hex ? hex.slice(1).reduce((sum, part) => sum + parseInt(part, 16), 0) < 384 : Boolean(fallback);
}

class GraphCanvas {
  constructor(host, withToolbar) {
    this.stage = element("div", { class: "fx-stage" });
    this.legend = element("div", { class: "fx-legend" });
    this.minimap = new Minimap((position) => this.network.moveTo({ position }));
    this.toolbar = withToolbar ? new Toolbar((event) => this.send(event)) : null;
    this.help = element("dl", { class: "fx-help", hidden: "" },
      ...SHORTCUTS.flatMap(([keys, meaning]) => [element("dt", {}, keys), element("dd", {}, meaning)]));
    const tools = element("div", { class: "fx-tools" },
      button("+", "Zoom in", () => this.press("+")), button("−", "Zoom out", () => this.press("-")),
      button("Fit", "Fit the graph", () => this.press("0")), button("Max", "Fill the window", () => this.press("z")),
      button("SVG", "Export as SVG", () => this.save("svg")), button("PNG", "Export as PNG", () => this.save("png")),
      withToolbar && button("?", "Keyboard shortcuts", () => this.press("?")));
    this.root = element("div", { class: "fx-canvas", "data-testid": withToolbar ? "graph-canvas" : "graph-detail" },
      this.toolbar?.element,
      element("div", { class: "fx-view" }, this.stage, tools, this.minimap.element, this.help), this.legend);
    this.root.canvas = this;
    host.append(this.root);

    this.network = new vis.Network(this.stage, {}, NETWORK_OPTIONS);
    this.camera = new Camera(this.network, this.stage);
    this.network.on("beforeDrawing", (context) => this.background && paint(context, this.background, this.textIsLegible()));
    this.network.on("afterDrawing", () => this.drawn());
    this.network.on("click", (click) => this.clicked(click));
    this.network.on("hoverNode", ({ node }) => this.hover(this.boxes.get(node)?.tip ?? ""));
    this.network.on("blurNode", () => this.hover(""));
    new ResizeObserver(() => this.resized()).observe(this.stage);
    if (!withToolbar) return;
    this.grips = new Grips(this.root);
    host.append(this.grips.element);
    this.listenForKeys();
  }

  update(data, send) {
    if (this.scene && !this.waitsForRoom) this.camera.followStage(this.boxes.get(this.selectedId));
    const previous = { scene: this.scene, items: this.items, selectedId: this.selectedId, subject: this.subject, reveals: this.reveals };
    const { scene } = data;
    this.send = send ?? (() => {});
    this.root.style.height = data.height ? `${data.height}px` : "";
    this.theme = pageIsDark(this.root, data.dark) ? DARK : LIGHT;
    this.root.classList.toggle("fx-dark", this.theme === DARK);
    this.scene = scene;
    this.camera.setScene(scene);
    this.subject = data.subject ?? scene.revision;
    this.reveals = data.reveals;
    this.fixedScale = data.fixedScale;
    this.boxes = new Map(scene.boxes.map((box) => [box.id, withOrigin(box)]));
    this.items = new Map([...this.boxes, ...scene.frames.map((frame) => [frame.id, withOrigin(frame)])]);
    this.toolbar?.update(data.toolbar);
    this.root.classList.toggle("fx-empty", !scene.boxes.length);
    this.legend.replaceChildren(...legendOf(scene).map(legendElement));
    if (data.graph !== this.graph) this.grips?.makeRoomFor(scene, this.stage);
    this.graph = data.graph;
    this.camera.resize();
    this.select(data.selectedId ?? scene.boxes.find((box) => box.node !== undefined && box.node === data.selected)?.id);

    const moved = previous.scene?.revision !== scene.revision;
    const sameSubject = previous.subject === this.subject;
    const anchor = [this.toggled, this.selectedId, previous.selectedId].find((id) => this.items.has(id) && previous.items?.has(id));
    const { view } = this.camera;
    if (!sameSubject) window.dispatchEvent(new Event("fxlens-new-subject"));
    if (moved) this.load();
    if (!sameSubject || (moved && !anchor)) this.open(sameSubject ? view.scale : undefined);
    else if (moved) this.camera.holdStill(view, previous.items.get(anchor), this.items.get(anchor));
    const selected = this.boxes.get(this.selectedId);
    if (sameSubject && !this.waitsForRoom) {
      if (previous.reveals !== this.reveals) this.camera.reveal(selected);
      else if (previous.selectedId !== this.selectedId && anchor !== this.toggled) this.camera.bringIntoView(selected);
    }
    if (moved) this.toggled = null;
    this.network.redraw();
    // The timer lets the browser paint first.
    if (data.reportDrawn) setTimeout(() => this.send({ type: "drawn" }), 30);
  }

  load() {
    this.root.dataset.state = "drawing";
    const nodes = this.scene.boxes.map(({ id, x, y, width, height }) => ({
      id, x: x + width / 2, y: y + height / 2, fixed: true, shape: "custom",
      ctxRenderer: ({ ctx }) => ({
        drawNode: () => paint(ctx, this.shapesByBox.get(id) ?? [], this.textIsLegible()),
        nodeDimensions: { width, height },
      }),
    }));
    if (!this.nodes) {
      this.nodes = new vis.DataSet();
      this.network.setData({ nodes: this.nodes, edges: [] });
    }
    this.nodes.clear();
    this.nodes.add(nodes);
  }

  select(id) {
    this.selectedId = id;
    this.background = backgroundShapes(this.scene, this.boxes, this.theme, id);
    this.shapesByBox = new Map(this.scene.boxes.map((box) => [box.id, boxShapes(box, this.theme, box.id === id)]));
  }

  // A hidden canvas has no size to fit anything into, so it opens once it has one.
  open(scale) {
    this.waitsForRoom = !this.stage.clientHeight;
    if (this.waitsForRoom || !this.scene.boxes.length) return;
    this.camera.resize();
    this.camera.open(this.scene, this.boxes.get(this.selectedId), { scale, fixedScale: this.fixedScale });
  }

  resized() {
    if (!this.scene || !this.stage.clientHeight) return;
    if (this.waitsForRoom) this.open();
    else this.camera.followStage(this.boxes.get(this.selectedId));
    this.network.redraw();
  }

  drawn() {
    if (!this.scene || this.waitsForRoom) return;
    this.minimap.draw(this.scene, this.theme, this.camera.visible(), this.selectedId);
    const marked = this.scene.boxes.filter(isMarked);
    Object.assign(this.root.dataset, {
      state: "drawn",
      selected: this.boxes.get(this.selectedId)?.node ?? "",
      highlighted: marked.map((box) => box.node ?? box.id).join(" "),
    });
  }

  clicked({ pointer: { canvas: { x, y } }, event }) {
    // vis-network learns a box's size only on its second drawing, and until then misses a click off the middle.
    const box = this.scene.boxes.find((one) => x >= one.x && x <= one.x + one.width && y >= one.y && y <= one.y + one.height);
    const onTitle = (frame) => x >= frame.x && x <= frame.x + frame.width && y >= frame.y && y <= frame.y + TITLE_HEIGHT;
    if (box && box.node === undefined && this.isOnPeakBadge(box, x, y)) {
      this.send({ type: "peak" });
    } else if (box?.node !== undefined) {
      this.select(box.id);
      this.network.redraw();
      this.send({ type: event.srcEvent.shiftKey ? "path" : "node", name: box.node });
    } else if ((this.toggled = box?.id ?? this.scene.frames.findLast(onTitle)?.id)) {
      this.send({ type: "toggle", group: this.toggled });
    }
  }

  isOnPeakBadge(box, x, y) {
    const pill = this.shapesByBox.get(box.id).find((shape) => shape.badge === "peak");
    return pill && x >= pill.x && x <= pill.x + pill.width && y <= box.y + TITLE_HEIGHT;
  }

  hover(tip) {
    this.stage.title = tip;
    this.stage.style.cursor = tip ? "pointer" : "";
  }

  textIsLegible() {
    return this.network.getScale() > SMALLEST_TEXT_SCALE;
  }

  maximise(wanted) {
    this.root.classList.toggle("fx-maximised", wanted);
    this.resized();
  }

  async save(format) {
    const shapes = [...this.background, ...[...this.shapesByBox.values()].flat()];
    download(`graph.${format}`, await (format === "svg" ? svgOf : pngOf)(sheetOf(this.scene, shapes, this.theme)));
  }

  press(key) {
    const action = {
      "+": () => this.camera.zoom(ZOOM_STEP), "-": () => this.camera.zoom(1 / ZOOM_STEP), 0: () => this.camera.fitAll(),
      z: () => this.maximise(), "?": () => (this.help.hidden = !this.help.hidden),
    }[key === "=" ? "+" : key];
    action?.();
    return Boolean(action) || this.toolbar.press(key);
  }

  listenForKeys() {
    const listener = (event) => {
      if (!this.root.isConnected) return window.removeEventListener("keydown", listener, true);
      // The toolbar's menus keep the focus after a choice, so they must not count as typing.
      const typing = event.composedPath()[0].closest?.("input, textarea, select:not(.fx-toolbar *), [contenteditable], [role=dialog]");
      if (event.key === "Escape") {
        this.maximise(false);
        this.help.hidden = true;
      } else if (!typing && !event.ctrlKey && !event.metaKey && !event.altKey && this.press(event.key)) {
        event.preventDefault();
        event.stopPropagation();
      }
    };
    window.addEventListener("keydown", listener, true);
  }
}

globalThis.fxlensCanvas = {
  bytesText, element, recall, remember, svgElement,
  // Calling it again on the same host updates the canvas, and keeps its pan and zoom.
  mount(host, data, onEvent) {
    const canvas = host.querySelector(":scope > .fx-canvas")?.canvas ?? new GraphCanvas(host, Boolean(data.toolbar));
    canvas.update(data, onEvent);
    return canvas;
  },
};
