// Which part of a scene is on screen, and how large.
const SMALLEST_OPENING_SCALE = 0.8, SMALLEST_FINDING_SCALE = 0.62, LARGEST_FIT_SCALE = 1.15;
const ROOM_FOR_TOOLS = 100;

function boundsOf(items) {
  const least = (key) => Math.min(...items.map((item) => item[key]));
  const most = (key, side) => Math.max(...items.map((item) => item[key] + item[side]));
  return { x: least("x"), y: least("y"), width: most("x", "width") - least("x"), height: most("y", "height") - least("y") };
}

class Camera {
  constructor(network, stage) {
    this.network = network;
    this.stage = stage;
    this.whole = null;
  }

  get view() {
    return { position: this.network.getViewPosition(), scale: this.network.getScale() };
  }

  setScene({ width, height }) {
    this.whole = { x: 0, y: 0, width, height };
  }

  // Opens on the whole scene if it is legible, else on the marked nodes if they are, else on the selection.
  open(scene, selected, scale) {
    const marked = scene.boxes.filter(isMarked);
    const bends = scene.links.filter((link) => link.mark).flatMap((link) => link.points ?? []);
    const subject = marked.length && boundsOf([...marked, ...bends.map(([x, y]) => ({ x, y, width: 0, height: 0 }))]);
    if (this.scaleToFit(this.whole) >= SMALLEST_OPENING_SCALE) return this.fitAll();
    if (subject && this.scaleToFit(subject) >= SMALLEST_FINDING_SCALE) {
      return this.centre(subject, Math.min(this.scaleToFit(subject), 0.95));
    }
    this.centre(selected ?? marked[0] ?? scene.boxes[0], scale ?? 0.9);
  }

  // Centres on `item`, but not so far out that the scene's edge leaves half the stage empty.
  centre(item, scale) {
    const along = (start, size, whole, room) => {
      const half = room / scale / 2 - 20;
      return whole <= 2 * half ? whole / 2 : Math.min(Math.max(start + size / 2, half), whole - half);
    };
    const x = along(item.x, item.width, this.whole.width, this.stage.clientWidth - ROOM_FOR_TOOLS);
    const y = along(item.y, item.height, this.whole.height, this.stage.clientHeight);
    this.network.moveTo({ position: { x, y }, scale });
  }

  // Keeps the top of what was opened or folded where it was on screen.
  holdStill({ position, scale }, before, after) {
    const x = position.x + after.x + after.width / 2 - before.x - before.width / 2;
    this.network.moveTo({ position: { x, y: position.y + after.y - before.y }, scale });
  }

  bringIntoView(box) {
    const { left, top, right, bottom } = this.visible();
    if (box && (box.x < left || box.y < top || box.x + box.width > right || box.y + box.height > bottom)) {
      this.centre(box, Math.max(this.network.getScale(), SMALLEST_OPENING_SCALE));
    }
  }

  scaleToFit({ width, height }) {
    return Math.min((this.stage.clientWidth - ROOM_FOR_TOOLS) / width, (this.stage.clientHeight - 32) / height, LARGEST_FIT_SCALE);
  }

  visible() {
    const { x: left, y: top } = this.network.DOMtoCanvas({ x: 0, y: 0 });
    const { x: right, y: bottom } = this.network.DOMtoCanvas({ x: this.stage.clientWidth, y: this.stage.clientHeight });
    return { left, top, right, bottom };
  }

  zoom(factor) {
    this.network.moveTo({ scale: this.network.getScale() * factor });
  }

  fitAll() {
    this.centre(this.whole, this.scaleToFit(this.whole));
  }
}
