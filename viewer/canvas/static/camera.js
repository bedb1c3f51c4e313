// Which part of a scene is on screen, and how large.
const SMALLEST_OPENING_SCALE = 0.8, SMALLEST_LEGIBLE_SCALE = 0.62, LARGEST_FIT_SCALE = 1.15;
const SMALLEST_FOLDED_SCALE = 0.45, FEW_BOXES = 14, MARGIN = 16;

function boundsOf(items) {
  const least = (key) => Math.min(...items.map((item) => item[key]));
  const most = (key, side) => Math.max(...items.map((item) => item[key] + item[side]));
  return { x: least("x"), y: least("y"), width: most("x", "width") - least("x"), height: most("y", "height") - least("y") };
}

const spot = ({ x, y }) => ({ x, y, width: 0, height: 0 });
const sameView = (a, b) => Math.abs(a.scale - b.scale) < 1e-6 &&
  Math.hypot(a.position.x - b.position.x, a.position.y - b.position.y) * a.scale < 1;

class Camera {
  constructor(network, stage) {
    this.network = network;
    this.stage = stage;
    this.whole = null;
    // The stage as `resize` last saw it. vis-network's own view position is wrong once the stage has changed.
    this.width = this.height = 0;
    this.covered = { left: 0, right: 0 };
  }

  get view() {
    return { position: this.network.DOMtoCanvas({ x: this.width / 2, y: this.height / 2 }), scale: this.network.getScale() };
  }

  setScene({ width, height }) {
    this.whole = { x: 0, y: 0, width, height };
  }

  // Takes on the stage's size. The middle of the top edge stays, so that a longer legend moves nothing.
  resize() {
    const { clientWidth: width, clientHeight: height } = this.stage;
    if (!height || (width === this.width && height === this.height)) return;
    const { position: { x, y }, scale } = this.view;
    const position = { x, y: y + (height - this.height) / 2 / scale };
    const style = getComputedStyle(this.stage);
    const [left, right] = ["--under-tools", "--under-minimap"].map((name) => Number(style.getPropertyValue(name)));
    Object.assign(this, { width, height, covered: { left, right } });
    this.network.setSize("100%", "100%");
    this.network.moveTo({ position, scale });
  }

  // Opens on the whole scene if it is legible, else on the marked nodes if they are, else on the selection.
  // A folded model with no node to show is seen whole, even if that is small.
  open(scene, selected, { scale, fixedScale }) {
    const marked = scene.boxes.filter(isMarked);
    const first = selected ?? marked[0] ?? scene.boxes[0];
    if (fixedScale) return this.centre(first, fixedScale);
    const isAboutPart = (selected || marked.length) && scene.boxes.length > FEW_BOXES;
    const isFolded = selected?.node === undefined && !marked.length && scene.boxes.some((box) => box.node === undefined);
    const smallest = isFolded ? SMALLEST_FOLDED_SCALE : isAboutPart ? SMALLEST_OPENING_SCALE : SMALLEST_LEGIBLE_SCALE;
    if (this.scaleToFit(this.whole) >= smallest) return this.fitAll();
    const bends = scene.links.filter((link) => link.mark).flatMap((link) => link.points ?? []);
    const subject = boundsOf([first, ...marked, ...bends.map(([x, y]) => spot({ x, y }))]);
    if (marked.length && this.scaleToFit(subject) >= SMALLEST_LEGIBLE_SCALE) {
      return this.centre(subject, Math.min(this.scaleToFit(subject), 0.95));
    }
    this.centre(first, scale ?? 0.9);
  }

  // Centres on `item` in the uncovered part, but not so far out that the scene's edge leaves half the stage empty.
  centre(item, scale) {
    const along = (start, size, whole, room) => {
      const half = (room / 2 - MARGIN) / scale;
      return whole <= 2 * half ? whole / 2 : Math.min(Math.max(start + size / 2, half), whole - half);
    };
    const { left, right } = this.covered;
    const x = along(item.x, item.width, this.whole.width, this.width - left - right) + (right - left) / 2 / scale;
    const y = along(item.y, item.height, this.whole.height, this.height);
    this.network.moveTo({ position: { x, y }, scale });
  }

  // Keeps the top of what was opened or folded where it was on screen.
  holdStill({ position, scale }, before, after) {
    const x = position.x + after.x + after.width / 2 - before.x - before.width / 2;
    this.network.moveTo({ position: { x, y: position.y + after.y - before.y }, scale });
  }

  shows({ x, y, width, height }) {
    const from = this.network.canvasToDOM({ x, y }), to = this.network.canvasToDOM({ x: x + width, y: y + height });
    return from.x >= this.covered.left && from.y >= 0 && to.x <= this.width - this.covered.right && to.y <= this.height;
  }

  bringIntoView(box) {
    if (box && !this.shows(box)) this.centre(box, this.network.getScale());
  }

  // In view, and large enough to read.
  reveal(box) {
    if (box && this.network.getScale() < SMALLEST_LEGIBLE_SCALE) this.centre(box, SMALLEST_OPENING_SCALE);
    else this.bringIntoView(box);
  }

  // Follows the stage to another size. What was in view stays so: the whole scene, or else `box`.
  // If the camera has not moved when the old size comes back, so does the old view.
  followStage(box) {
    const before = { ...this.view, width: this.width, height: this.height, whole: this.whole };
    const [showedAll, showedBox] = [this.shows(this.whole), box && this.shows(box)];
    this.resize();
    if (before.width === this.width && before.height === this.height) return;
    const { from, to } = this.lastResize ?? {};
    const isBack = from?.width === this.width && from.height === this.height &&
      from.whole.width === this.whole.width && from.whole.height === this.whole.height && sameView(to, before);
    if (isBack) this.network.moveTo({ position: from.position, scale: from.scale });
    else if (showedAll) this.fitAll();
    else this.centre(spot(before.position), before.scale);
    if (showedBox) this.bringIntoView(box);
    this.lastResize = { from: before, to: this.view };
  }

  scaleToFit({ width, height }) {
    const room = this.width - this.covered.left - this.covered.right;
    return Math.min((room - MARGIN) / width, (this.height - 2 * MARGIN) / height, LARGEST_FIT_SCALE);
  }

  visible() {
    const { x: left, y: top } = this.network.DOMtoCanvas({ x: 0, y: 0 });
    const { x: right, y: bottom } = this.network.DOMtoCanvas({ x: this.width, y: this.height });
    return { left, top, right, bottom };
  }

  zoom(factor) {
    this.network.moveTo({ scale: this.network.getScale() * factor });
  }

  fitAll() {
    this.centre(this.whole, this.scaleToFit(this.whole));
  }
}
