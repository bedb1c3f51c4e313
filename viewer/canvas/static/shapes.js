// Turns a scene into rectangles, paths and texts, which painters.js draws on a canvas or writes as SVG.
// The sizes match boxes.py.
const TITLE_FONT = 13, SMALL_FONT = 11, BADGE_FONT = 9.5;
const TITLE_HEIGHT = 22, ROW_HEIGHT = 14, PADDING = 9, BADGE_GAP = 3;

const LIGHT = {
  paper: "#f8fafc", card: "#ffffff", ink: "#1e293b", soft: "#526075", line: "#64748b", edge: "#475569",
  group: "#dbe4f0", frame: "#edf1f7", frameTint: "#5b7fb512", frameLine: "#b6c2d3", faded: "#e2e8f0", select: "#2563eb",
  error: "#d11a2a", warning: "#b45309", info: "#0369a1", added: "#15803d", removed: "#d11a2a", changed: "#b45309",
  peak: "#6d28d9", comment: "#0f766e", far: "#0f766e", farBand: "#a7e3d8",
};
const DARK = {
  ...LIGHT, paper: "#12161f", card: "#1d2330", ink: "#e5eaf2", soft: "#a3aec0", line: "#5b677c", edge: "#94a3b8",
  group: "#2f3b52", frame: "#1a212e", frameTint: "#7fa3e00f", frameLine: "#3d4860", faded: "#2b3343", select: "#60a5fa",
  errorInk: "#ff7b86", warningInk: "#fbbf24", infoInk: "#7dd3fc", far: "#5eead4", farBand: "#17524d",
};
const DASHES = { weak: [5, 4], mutation: [9, 3, 2, 3], stream: [2, 3], implied: [2, 4] };

const ink = (theme, mark) => theme[`${mark}Ink`] ?? theme[mark];
const rect = (x, y, width, height, style) => ({ type: "rect", x, y, width, height, radius: [5, 5, 5, 5], ...style });
const text = (words, x, y, size, fill, style) => ({ type: "text", words, x, y, size, fill, ...style });
const isMarked = ({ mark }) => Boolean(mark) && mark !== "context";
// A scene leaves out what is 0.
const withOrigin = (item) => Object.assign(item, { x: item.x ?? 0, y: item.y ?? 0 });

// The fill is translucent, so a frame inside another is a shade deeper.
const frameOutline = ({ x, y, width, height }, theme) =>
  rect(x, y, width, height, { fill: theme.frameTint, stroke: theme.frameLine });

const frameTitle = ({ title, x, y, width, is_heading: isHeading }, theme) =>
  text(title, x + 8, y + 11, SMALL_FONT + 1, theme.soft, { bold: true, room: width - 14, halo: isHeading ? theme.paper : theme.frame });

const badgeShapes = ({ kind, text: words, width }, left, middle, theme) => [
  rect(left, middle - 7, width, 14, { badge: kind, fill: theme[kind], stroke: "#ffffff", radius: [7, 7, 7, 7] }),
  text(words, left + width / 2, middle, BADGE_FONT, "#ffffff", { align: "center", bold: true, room: width - 4 }),
];

function boxShapes(box, theme, selected) {
  const { x, y, width, height, rows = [], badges = [], mark } = box;
  const marked = isMarked(box);
  const plain = !marked && (box.node === undefined || mark === "context");
  const header = marked ? theme[mark] : box.node === undefined ? theme.group : plain ? theme.faded : box.colour;
  const outline = { stroke: marked ? ink(theme, mark) : theme.line, lineWidth: marked ? 2 : 1 };
  const titleWidth = badges.reduce((left, badge) => left - badge.width - BADGE_GAP, width);
  const shapes = [];
  if (selected) {
    shapes.push(rect(x - 4, y - 4, width + 8, height + 8, { stroke: theme.select, lineWidth: 2.5, radius: [8, 8, 8, 8] }));
  }
  for (const shift of box.stacked ? [6, 3] : []) {
    shapes.push(rect(x + shift, y + shift, width, height, { fill: theme.card, stroke: theme.line }));
  }
  shapes.push(
    rect(x, y, width, height, { fill: theme.card }),
    rect(x, y, width, TITLE_HEIGHT, { fill: header, radius: rows.length ? [5, 5, 0, 0] : [5, 5, 5, 5] }),
    rect(x, y, width, height, outline),
    text(box.title, x + titleWidth / 2, y + TITLE_HEIGHT / 2, TITLE_FONT, plain ? theme.ink : "#ffffff", {
      align: "center", bold: !(plain && box.node !== undefined), room: titleWidth - 10,
    }),
  );
  rows.forEach(([left, right], at) => {
    const middle = y + TITLE_HEIGHT + 2 + ROW_HEIGHT * (at + 0.5);
    const missing = right === "missing" && ink(theme, "error");
    shapes.push(text(left, x + PADDING, middle, SMALL_FONT, missing || theme.ink, { room: width - PADDING * 2 }));
    if (right) shapes.push(text(right, x + width - PADDING, middle, SMALL_FONT, missing || theme.soft, { align: "right" }));
  });
  let left = x + titleWidth - 1;
  for (const badge of badges) {
    shapes.push(...badgeShapes(badge, left, y + TITLE_HEIGHT / 2, theme));
    left += badge.width + BADGE_GAP;
  }
  return shapes;
}

function arrowhead([[baseX, baseY], [tipX, tipY]], size, fill) {
  const [dx, dy] = [tipX - baseX, tipY - baseY].map((step) => step * size);
  const data = `M${tipX},${tipY} L${tipX - dx - dy / 2},${tipY - dy + dx / 2} L${tipX - dx + dy / 2},${tipY - dy - dx / 2} Z`;
  return { type: "path", fill, data };
}

function straightPoints(source, target) {
  const [x1, y1] = [source.x + source.width / 2, source.y + source.height];
  const [x2, y2] = [target.x + target.width / 2, target.y];
  return [[x1, y1], [x1, y1 + 40], [x2, y2 - 46], [x2, y2 - 6], [x2, y2]];
}

function linkShapes(link, boxes, frames, theme, selectedId) {
  const touched = link.source === selectedId || link.target === selectedId;
  const points = link.points ?? straightPoints(boxes.get(link.source), boxes.get(link.target));
  const colour = link.mark ? ink(theme, link.mark) : touched ? theme.select : theme.edge;
  const shapes = [
    {
      type: "path", data: `M${points[0]} C${points.slice(1, -1).join(" ")}`, stroke: colour,
      lineWidth: link.mark ? 2.6 : touched ? 1.5 : 1, dash: DASHES[link.kind],
    },
    arrowhead(points.slice(-2), link.mark ? 1.6 : 1.15, colour),
  ];
  if (link.label && link.label_at) {
    const [x, y] = link.label_at;
    const onFrame = frames.some((frame) => x > frame.x && x < frame.x + frame.width && y > frame.y && y < frame.y + frame.height);
    const style = { align: "center", bold: Boolean(link.mark), halo: onFrame ? theme.frame : theme.paper };
    shapes.push(text(link.label, ...link.label_at, SMALL_FONT, link.mark ? colour : theme.soft, style));
  }
  return shapes;
}

// What lies under the boxes: frames, then edges, then the edges' labels.
function backgroundShapes(scene, boxes, theme, selectedId) {
  const isLabel = (shape) => shape.type === "text" || shape.isTag;
  const outlined = scene.frames.filter((frame) => !frame.is_heading);
  const links = [
    ...farEdgeShapes(scene, boxes, theme, selectedId),
    ...scene.links.flatMap((link) => (link.hidden ? [] : linkShapes(link, boxes, outlined, theme, selectedId))),
  ];
  return [
    ...outlined.map((frame) => frameOutline(frame, theme)),
    ...links.filter((shape) => !isLabel(shape)),
    ...scene.frames.map((frame) => frameTitle(frame, theme)),
    ...links.filter(isLabel),
  ];
}
