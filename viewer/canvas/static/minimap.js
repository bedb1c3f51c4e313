// The whole scene in a corner, with the part on screen outlined. A click or a drag moves there.
class Minimap {
  constructor(moveTo) {
    this.element = element("canvas", { class: "fx-minimap", width: 144, height: 280, title: "Minimap" });
    const follow = (event) => {
      if (!event.buttons) return;
      const bounds = this.element.getBoundingClientRect();
      moveTo({
        x: ((event.clientX - bounds.left) / bounds.width) * this.scene.width,
        y: ((event.clientY - bounds.top) / bounds.height) * this.scene.height,
      });
    };
    this.element.onpointerdown = this.element.onpointermove = follow;
  }

  draw(scene, theme, visible, selectedId) {
    this.scene = scene;
    const allVisible = visible.left <= 1 && visible.top <= 1 &&
      visible.right >= scene.width - 1 && visible.bottom >= scene.height - 1;
    this.element.hidden = allVisible;
    if (allVisible) return;
    const context = this.element.getContext("2d");
    const { width, height } = this.element;
    const [across, down] = [width / scene.width, height / scene.height];
    const place = (item, least) =>
      [item.x * across, item.y * down, Math.max(item.width * across, least), Math.max(item.height * down, least)];
    context.clearRect(0, 0, width, height);
    context.fillStyle = theme.frame;
    for (const frame of scene.frames) context.fillRect(...place(frame, 1));
    for (const box of scene.boxes) {
      const flag = box.id === selectedId ? "select" : box.badges?.[0].kind;
      context.fillStyle = theme[flag] ?? theme.frameLine;
      context.fillRect(...place(box, flag ? 6 : 1.5));
    }
    const [left, top] = [Math.max(1, visible.left * across), Math.max(1, visible.top * down)];
    const [right, bottom] = [Math.min(width - 1, visible.right * across), Math.min(height - 1, visible.bottom * down)];
    Object.assign(context, { strokeStyle: theme.select, lineWidth: 2 });
    context.strokeRect(left, top, right - left, bottom - top);
  }
}
